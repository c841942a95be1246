// The command lines of `tutti compare`, `tutti tune` and `tutti report`.
#pragma once

#include <string>
#include <vector>

#include "tutti/compare/options.h"
#include "tutti/compare/report.h"
#include "tutti/compare/simulate.h"
#include "tutti/compare/tune.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace tutti::cli {

// Adds a flag that takes the name of a file.
CLI::Option* addFile(CLI::App& command, const char* name, std::string& path, const char* help);

// Each adds flags that several subcommands share.
void addFileFlags(CLI::App& command, ResultFiles& files);
void addVary(CLI::App& command, std::vector<Variables>& variations);
void addNodeFlags(CLI::App& command, topo::NodeChoice& node);
void addFabricFlags(CLI::App& command, Fabric& fabric);
std::string machineWords();

// Each adds a subcommand whose flags are parsed into `options`.
CLI::App& addCompare(CLI::App& app, CompareOptions& options);
CLI::App& addTune(CLI::App& app, TuneOptions& options);
CLI::App& addReport(CLI::App& app, ReportOptions& options);
CLI::App& addSimulate(CLI::App& app, SimulateOptions& options);

// Each completes the options after parsing, and fails if they contradict each other.
void finishCompareOptions(const CLI::App& command, std::vector<std::string> arguments, CompareOptions& options);
void finishSimulateOptions(const CLI::App& command, std::vector<std::string> arguments, SimulateOptions& options);
void finishTuneOptions(const CLI::App& command, std::vector<std::string> arguments, TuneOptions& options);

}  // namespace tutti::cli
