// The flags of `tutti simulate`, and those for a modelled node or fabric, which other subcommands have too.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "common/wording.h"
#include "perf/flags.h"
#include "tutti/compare/flags.h"

namespace tutti::cli {
namespace {

constexpr size_t kMostSimulatedSizes = 1000;

// Splits RANK=NUMBER.
std::optional<std::pair<int, double>> rankAndNumber(std::string_view text) {
  const size_t equals = text.find('=');
  const std::optional<int> rank = numberIn<int>(text.substr(0, equals));
  const std::optional<double> number = numberIn<double>(text.substr(equals + 1));
  if (equals == std::string_view::npos || !rank || !number || *rank < 0) return std::nullopt;
  return std::pair(*rank, *number);
}

SlowLink slowLinkOf(const std::string& text) {
  const size_t colon = text.find(':');
  const auto what = rankAndNumber(std::string_view(text).substr(colon + 1));
  for (const Resource kind : {Resource::nic, Resource::nvlink, Resource::pcie}) {
    if (what && what->second >= 1e-6 && what->second <= 1 &&
        equalsIgnoringCase(text.substr(0, colon), kResourceNames[static_cast<int>(kind)]))
      return {kind, what->first, what->second};
  }
  fail(
      Exit::usage,
      "--slow-link takes nic, nvlink or pcie, a rank, and a share above 0 and up to 1, such as nic:3=0.5. It has '{}'.",
      printable(text));
}

void addDisturbanceFlags(CLI::App& command, SimulationOptions& simulation) {
  const auto slow = [&simulation](const std::string& text) { simulation.slowLink = slowLinkOf(text); };
  command
      .add_option_function<std::string>("--slow-link", slow,
                                        "Leave a rank's nic, nvlink or pcie this share of its speed")
      ->type_name("KIND:RANK=SHARE");
  const auto delay = [&simulation](const std::string& text) {
    const auto what = rankAndNumber(text);
    if (!what || !(what->second >= 0 && what->second <= 1e9))
      fail(Exit::usage, "--delay-rank takes a rank and up to 1e9 microseconds, such as 3=50. It has '{}'.",
           printable(text));
    std::tie(simulation.lateRank, simulation.lateMicros) = *what;
  };
  command.add_option_function<std::string>("--delay-rank", delay, "Let a rank come this late to each call")
      ->type_name("RANK=MICROSECONDS");
}

// CLI::Range would let NaN through.
CLI::Validator between(double least, double most) {
  const auto check = [=](const std::string& text) {
    const double number = numberIn<double>(text).value_or(least - 1);
    return number >= least && number <= most ? "" : fmt::format("{} is not a number from {} to {}", text, least, most);
  };
  return {check, ""};
}

}  // namespace

std::string machineWords() { return fmt::to_string(fmt::join(topo::machineNames(), ", ")); }

void addNodeFlags(CLI::App& command, topo::NodeChoice& node) {
  addFile(command, "--file", node.file, "A node in NCCL's or hwloc's XML");
  command.add_option("--machine", node.machine, "A built-in node, or what completes the file: " + machineWords())
      ->type_name("NAME");
  command.add_option("--nvlinks", node.nvlinks, "NVLinks from each GPU to the NVSwitches, in place of the node's")
      ->check(between(0, 64));
  command.add_option("--nic-speed", node.nicGigabits, "Gb/s of each NIC, in place of the node's")
      ->check(between(0.001, 1e5));
}

void addFabricFlags(CLI::App& command, Fabric& fabric) {
  const std::map<std::string, Fabric::Kind> kinds = {
      {"switch", Fabric::Kind::oneSwitch}, {"rails", Fabric::Kind::rails}, {"fat-tree", Fabric::Kind::fatTree}};
  const auto choose = [&fabric, kinds](const std::string& name) { fabric.kind = kinds.at(name); };
  CLI::Option* kind = command.add_option_function<std::string>("--fabric", choose, "What joins the nodes")
                          ->check(CLI::IsMember(kinds).description(""))
                          ->type_name("switch|rails|fat-tree")
                          ->default_str("switch");
  command.add_option("--oversubscription", fabric.oversubscription, "A leaf switch's speed downward over that upward")
      ->check(between(1, 1e4))
      ->needs(kind)
      ->capture_default_str();
  command.add_option("--leaf-nodes", fabric.nodesOnLeaf, "Nodes on a leaf of the fat tree")
      ->check(between(1, kMostSimulatedRanks))
      ->needs(kind)
      ->capture_default_str();
}

CLI::App& addSimulate(CLI::App& app, SimulateOptions& options) {
  CLI::App& command =
      *app.add_subcommand("simulate", "Predict a sweep on a cluster, by playing the schedules on its links");
  perf::Options& sweep = options.sweep;
  SimulationOptions& simulation = options.simulation;
  sweep.collective = &perf::collectives().front();
  sweep.minBytes = size_t{1} << 10;
  sweep.maxBytes = size_t{1} << 30;
  sweep.stepFactor = 4;
  const auto choose = [&sweep](const std::string& name) {
    sweep.collective = &perf::findByName(perf::collectives(), name, "a collective");
  };
  command.add_option_function<std::string>("collective", choose, "As the *_perf programs name it")
      ->type_name("NAME")
      ->default_str("all_reduce");
  perf::addSizeFlags(command, sweep);
  addNodeFlags(command, simulation.job.node);
  command.add_option("--nodes", simulation.job.nodes, "Nodes in the job, all alike")
      ->check(CLI::Range(1, INT_MAX).description(""));
  command.add_option("--ranks", simulation.job.ranks, "Ranks in the whole job. Unset: one for each GPU")
      ->check(CLI::Range(1, INT_MAX).description(""));
  addFabricFlags(command, simulation.fabric);
  command
      .add_option_function<std::string>(
          "--as", [&simulation](const std::string& name) { simulation.isNccl = name == kNccl; },
          "Whose algorithms and kernels")
      ->transform(CLI::IsMember({kTutti, kNccl}, CLI::ignore_case).description(""))
      ->type_name("tutti|nccl");
  addVary(command, options.variations);
  addDisturbanceFlags(command, simulation);
  command.add_flag("--exact", simulation.isExact, "Play every rank, channel and slice");
  addFileFlags(command, options.files);
  addFile(command, "--trace", options.trace, "Write the last size's steps and messages, for Perfetto")
      ->excludes("--vary");
  return command;
}

void finishSimulateOptions(const CLI::App& command, std::vector<std::string> arguments, SimulateOptions& options) {
  options.arguments = std::move(arguments);
  perf::Options& sweep = options.sweep;
  if (command.count("-i") > 0 && command.count("-f") == 0) sweep.stepFactor = 1;
  perf::checkSizes(sweep);
  if (sweep.sizeCount() > kMostSimulatedSizes)
    fail(Exit::badSizes, "the sweep has {} sizes, and a simulation at most {}. Raise -i, or give -f 2.",
         sweep.sizeCount(), kMostSimulatedSizes);
  if (sweep.types.size() > 1) fail(Exit::usage, "the model's times depend only on the bytes, so give one type.");
  const Fabric& fabric = options.simulation.fabric;
  if (fabric.kind == Fabric::Kind::oneSwitch && fabric.oversubscription > 1)
    fail(Exit::usage, "one switch cannot be oversubscribed.");
}

}  // namespace tutti::cli
