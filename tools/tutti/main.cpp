// The `tutti` command: its subcommands and their flags.
#include <CLI/CLI.hpp>

#include "base/error.h"
#include "common/wording.h"
#include "health/registry.h"
#include "perf/flags.h"
#include "tutti/compare/compare.h"
#include "tutti/compare/flags.h"
#include "tutti/compare/report.h"
#include "tutti/compare/tune.h"
#include "tutti/compare/vary.h"
#include "tutti/doctor/doctor.h"
#include "tutti/env.h"
#include "tutti/explain/explain.h"
#include "tutti/run.h"
#include "tutti/show/show.h"
#include "tutti/topo/topo.h"

namespace tutti::cli {
namespace {

using namespace perf;

constexpr const char* kHelpFooter = R"(Examples:
  tutti compare                           Tutti beside NCCL, on two ranks
  tutti tune -g 8                         The fastest algorithm at each size
  tutti report old.log new.log            Two runs of nccl-tests, side by side
  tutti show all_reduce --html ring.html  Ring AllReduce, step by step
  tutti simulate --machine dgx-h100       What a machine or a cluster should reach
  tutti doctor                            Check this machine, or under mpirun a cluster
  tutti run -- python train.py            Any NCCL program, on Tutti

`tutti SUBCOMMAND --help` lists a subcommand's flags, and `tutti env` the variables.
all_reduce_perf and its siblings, beside this program, take nccl-tests' flags.
)";
constexpr const char* kExitCodes =
    R"(Exit codes: 0 success, 1 internal error, 2 CUDA failed, 3 the library failed, 4 timeout,
5 not supported here, 6 bad usage or input, 7 wrong result or failed check, 255 bad sizes.)";

CLI::App& addEnv(CLI::App& app, EnvOptions& options) {
  CLI::App& command = *app.add_subcommand("env", "List each variable's value, source and meaning, and find mistakes");
  CLI::Option* json = command.add_flag("--json", options.json, "Print JSON");
  command.add_flag("--brief", options.isBrief, "Leave out the variables that are not set")->excludes(json);
  command.add_flag("--markdown", options.markdown, "Print the reference page, docs/settings.md")->excludes(json);
  return command;
}

CLI::App& addShow(CLI::App& app, ShowOptions& options) {
  CLI::App& command = *app.add_subcommand("show", "Show who sends which chunk to whom at each step of an algorithm");
  CLI::Option* file = addFile(command, "--file", options.file, "A schedule in JSON, in place of a built-in algorithm");
  const auto addNumber = [&](const char* name, auto& number, int least, const char* help) {
    return command.add_option(name, number, help)->check(CLI::Range(least, kMostRanksShown).description(""));
  };
  command.add_option("collective", options.collective, kCollectiveWords)->type_name("NAME")->excludes(file);
  command.add_option("--algo", options.algorithm, algorithmWords())->type_name("NAME")->excludes(file);
  command.add_option("--machine", options.machine, "Take the ranks, rings and trees of: " + machineWords())
      ->type_name("NAME")
      ->excludes(file);
  addNumber("--ranks", options.ranks, 1, "How many ranks take part. Unset: 4, or the machine's")->excludes(file);
  addNumber("--nodes", options.nodes, 1, "How many nodes they are on. Unset: one a rank, or one machine");
  addNumber("--root", options.root, 0, "The root, if the collective has one")->excludes(file);
  addNumber("--channel", options.channel, 0,
            "Only this channel's schedule. Odd channels have the second of the two trees")
      ->excludes(file);
  command.add_option("--size", options.size, "Bytes of the buffer, for the totals and for PAT's steps")
      ->type_name("SIZE")
      ->capture_default_str();
  command.add_flag("--json", options.json, "Print the schedule as JSON in place of the steps");
  addFile(command, "--html", options.htmlOutput, "Also write a page that plays it");
  CLI::Option* svg = addFile(command, "--svg", options.svgOutput, "Also draw it");
  CLI::Option* slots =
      command.add_flag("--slots", options.slots, "Show how each protocol fills a slot, and no schedule");
  CLI::Option* fifo =
      command.add_flag("--fifo", options.fifo, "Animate a FIFO under each protocol")->needs(svg)->excludes(slots);
  CLI::Option* trees =
      command.add_flag("--trees", options.trees, "Draw Tree's two trees")->needs(svg)->excludes(slots, fifo);
  for (CLI::Option* picture : {slots, fifo, trees}) picture->excludes("collective", "--file", "--json", "--html");
  return command;
}

CLI::App& addVerify(CLI::App& app, std::string& file) {
  CLI::App& command = *app.add_subcommand("verify", "Prove a schedule right, or show its wrong chunk or its deadlock");
  addFile(command, "file", file, "A schedule in JSON, such as `tutti show --json` prints")->required();
  return command;
}

CLI::App& addTopo(CLI::App& app, TopoOptions& options) {
  CLI::App& command = *app.add_subcommand("topo", "Show a node's GPUs and NICs, their paths, and a job's channels");
  addNodeFlags(command, options.node);
  command.add_option("--nodes", options.nodes, "Nodes in the job. From 2, channels enter and leave by NICs")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->capture_default_str();
  addFile(command, "--graph-file", options.graphFile, "Channels in NCCL's XML, in place of the search");
  command.add_flag("--json", options.json, "Print JSON in place of text");
  addFile(command, "--svg", options.svgOutput, "Also draw the node and its channels");
  addFile(command, "--write-topo", options.topologyOutput, "Also write the node, for NCCL_TOPO_FILE");
  addFile(command, "--write-graph", options.graphOutput, "Also write the channels, for NCCL_GRAPH_FILE");
  return command;
}

CLI::App& addExplain(CLI::App& app, ExplainOptions& options) {
  CLI::App& command =
      *app.add_subcommand("explain", "Show how a call would run, and why the alternatives are not chosen");
  command.add_option("collective", options.collective, "As the *_perf programs name it")
      ->type_name("NAME")
      ->capture_default_str();
  command.add_option("--size", options.size, "Of a rank's larger buffer; K, M and G are powers of 1024")
      ->type_name("SIZE")
      ->capture_default_str();
  addNodeFlags(command, options.job.node);
  const CLI::Validator count = CLI::Range(1, kMostModelledRanks).description("");
  command.add_option("--nodes", options.job.nodes, "Nodes in the job, all alike")->check(count);
  command.add_option("--ranks", options.job.ranks, "Ranks in the whole job. Unset: one for each GPU")->check(count);
  command.add_option("--procs", options.job.processes, "Processes on a node. Unset: one for each GPU or host rank")
      ->check(count);
  command.add_flag("--json", options.json, "Print JSON in place of text");
  return command;
}

CLI::App& addDoctor(CLI::App& app, doctor::Options& options) {
  CLI::App& command = *app.add_subcommand("doctor", "Check a machine or a cluster, and give a remedy for each finding");
  const auto addNumber = [&](const char* name, int& number, int most, const char* help) {
    command.add_option(name, number, help)->check(CLI::Range(1, most).description(""))->capture_default_str();
  };
  command.add_option("--steps", options.steps, "1 environment (always), 2 each node, 3 pairs of nodes, 4 all ranks")
      ->delimiter(',')
      ->check(CLI::Range(1, 4).description(""))
      ->type_name("N,N");
  command.add_flag("--json", options.json, "Print JSON in place of text");
  command.add_flag("--strict", options.isStrict, "Exit with 7 at a warning too");
  CLI::Option* library = addFile(command, "--lib", options.nccl, "The NCCL to run too, in place of the system's");
  library->check(CLI::Validator(CLI::ExistingFile).description(""));
  command
      .add_flag_callback(
          "--no-nccl", [&options] { options.wantsNccl = false; }, "Run only Tutti")
      ->excludes(library);
  const auto chooseSize = [&options](const std::string& text) { options.mostBytes = parseSize(text, "--size"); };
  command.add_option_function<std::string>("--size", chooseSize, "The largest message. Unset: 1G, or 16M on the host")
      ->type_name("SIZE");
  addNumber("--expect", options.leastPercent, 100, "The percentage of an expected bandwidth that passes");
  command.add_option("--machine", options.machine, "Expect what is modelled for: " + machineWords())->type_name("NAME");
  command.add_option("--line-rate", options.lineGigabits, "Gb/s of all a node's NICs, in place of what they say")
      ->check(CLI::Range(0.001, 1e6).description(""));
  addNumber("--rounds", options.rounds, 1'000'000, "The most partners that a node is paired with in step 3");
  addNumber("-T,--timeout", options.timeoutSeconds, 86'400, "Seconds that a check, an init or a timed loop may take");
  command.add_option("--sysfs", options.sysfs, "Where sysfs is mounted")
      ->check(CLI::Validator(CLI::ExistingDirectory).description(""))
      ->type_name("FOLDER")
      ->capture_default_str();
  addLaunchFlags(command, options.launchFlags);
  return command;
}

CLI::App& addStatus(CLI::App& app, int& pid) {
  CLI::App& command = *app.add_subcommand("status", "Ask a running job for the status of each of its ranks");
  command.add_option("pid", pid, "Any process of the job on this machine")->required()->check(CLI::PositiveNumber);
  return command;
}

Exit status(int pid) {
  try {
    fmt::print("{}", askForStatus(pid));
  } catch (const Error& error) {
    fail(error.code() == ncclRemoteError ? Exit::timeout : Exit::usage, "{}", error.what());
  }
  return Exit::success;
}

// For the subcommands that run no job. What fails there is a flag, a variable or a file.
Exit blamingInput(const std::function<Exit()>& subcommand) {
  try {
    return subcommand();
  } catch (const Error& error) {
    failWith(error.code() == ncclInternalError ? Exit::internal : Exit::usage, printable(error.what()));
  }
}

// Returns the command in `tutti run [--] COMMAND...`, or null for any other command line. The command bypasses the flag
// parser, so that its arguments reach it unchanged.
char** commandToRun(int argc, char** argv) {
  if (argc < 2 || std::string_view(argv[1]) != "run") return nullptr;
  const std::string_view first = argc > 2 ? argv[2] : "";
  if (first == "--") return argv + 3;
  return first.starts_with('-') ? nullptr : argv + 2;
}

Exit dispatch(int argc, char** argv) {
  if (char** command = commandToRun(argc, argv)) run(command);
  if (doctor::runSubprocess(argc, argv)) return Exit::success;

  CLI::App app("Tutti, a collective communication runtime with NCCL's C ABI.", "tutti");
  app.require_subcommand(0, 1);
  app.footer(kExitCodes);
  CompareOptions options;
  const CLI::App& compareCommand = addCompare(app, options);
  ReportOptions reportOptions;
  const CLI::App& reportCommand = addReport(app, reportOptions);
  SimulateOptions simulateOptions;
  const CLI::App& simulateCommand = addSimulate(app, simulateOptions);
  TuneOptions tuneOptions;
  const CLI::App& tuneCommand = addTune(app, tuneOptions);
  EnvOptions envOptions;
  const CLI::App& envCommand = addEnv(app, envOptions);
  ShowOptions showOptions;
  const CLI::App& showCommand = addShow(app, showOptions);
  std::string scheduleFile;
  const CLI::App& verifyCommand = addVerify(app, scheduleFile);
  TopoOptions topoOptions;
  const CLI::App& topoCommand = addTopo(app, topoOptions);
  ExplainOptions explainOptions;
  const CLI::App& explainCommand = addExplain(app, explainOptions);
  doctor::Options doctorOptions;
  const CLI::App& doctorCommand = addDoctor(app, doctorOptions);
  int pid = 0;
  const CLI::App& statusCommand = addStatus(app, pid);
  app.add_subcommand("run", "Start a program with Tutti in NCCL's place: tutti run -- COMMAND [ARGUMENT...]");
  // The examples are added last, because a subcommand inherits the footer that is set when it is added.
  app.footer(std::string(kHelpFooter) + kExitCodes);
  if (!parseFlags(app, argc, argv)) return Exit::success;
  if (doctorCommand.parsed()) {
    blamingInput([&] {
      topo::modelNode({.machine = doctorOptions.machine});
      return Exit::success;
    });
    return doctor::run(doctorOptions);
  }
  if (statusCommand.parsed()) return status(pid);
  if (envCommand.parsed()) return env(envOptions);
  if (explainCommand.parsed()) return blamingInput([&] { return explain(explainOptions); });
  if (showCommand.parsed()) return blamingInput([&] { return show(showOptions); });
  if (verifyCommand.parsed()) return blamingInput([&] { return verify(scheduleFile); });
  if (topoCommand.parsed()) return blamingInput([&] { return showTopology(topoOptions); });
  if (reportCommand.parsed()) return blamingInput([&] { return report(reportOptions); });
  if (simulateCommand.parsed()) {
    finishSimulateOptions(simulateCommand, {argv, argv + argc}, simulateOptions);
    return blamingInput([&] { return simulate(simulateOptions); });
  }
  if (tuneCommand.parsed()) {
    finishTuneOptions(tuneCommand, {argv, argv + argc}, tuneOptions);
    return tune(tuneOptions);
  }
  if (!compareCommand.parsed()) fail(Exit::usage, "give a subcommand.\n\n{}", app.help());

  finishCompareOptions(compareCommand, {argv, argv + argc}, options);
  return options.variations.empty() ? compare(options) : vary(options);
}

}  // namespace
}  // namespace tutti::cli

int main(int argc, char** argv) {
  return static_cast<int>(tutti::cli::guarded([&] { return tutti::cli::dispatch(argc, argv); }));
}
