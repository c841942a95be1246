#include "tutti/compare/flags.h"

#include <CLI/CLI.hpp>

#include "common/wording.h"
#include "perf/flags.h"
#include "perf/pretended_nodes.h"

namespace tutti::cli {
namespace {

using namespace perf;

constexpr size_t kMostRows = 1'000'000;
constexpr size_t kMostBytesForGroup = 256 << 20;

bool isTunable(const perf::Collective& collective) {
  return collective.name != "sendrecv" && collective.name != "gather" && collective.name != "scatter";
}

void addCollectives(CLI::App& command, CompareOptions& options, bool onlyTunable) {
  std::string names;
  for (const perf::Collective& collective : collectives()) {
    if (!onlyTunable || isTunable(collective)) names += fmt::format(" {}", collective.name);
  }
  const auto choose = [&options](const std::vector<std::string>& chosen) {
    options.collectives.clear();
    for (const std::string& name : chosen) {
      const perf::Collective* collective = &findByName(collectives(), name, "a collective");
      if (std::ranges::count(options.collectives, collective) == 0) options.collectives.push_back(collective);
    }
  };
  options.collectives = {&collectives().front()};
  command.add_option_function<std::vector<std::string>>("collectives", choose, "Any of:" + names)
      ->type_name("NAME")
      ->default_str(std::string(collectives().front().name));
}

// Adds the flags that `compare` and `tune` share, and sets their default sweep.
void addComparisonFlags(CLI::App& command, CompareOptions& options) {
  Options& sweep = options.sweep;
  sweep.minBytes = 1 << 10;
  sweep.maxBytes = 64 << 20;
  sweep.stepFactor = 4;
  sweep.shape.ranksPerThread = 2;
  addSweepFlags(command, sweep);
  command.add_option("--repeats", options.repeats, "Times that each candidate is timed at each size")
      ->check(CLI::Range(1, 10000).description(""))
      ->capture_default_str();
  command.add_option("--budget", options.budgetMilliseconds, "Shorten a timed loop that would take longer than this")
      ->type_name("MS")
      ->default_str(options.budgetMilliseconds ? fmt::format("{:g}", *options.budgetMilliseconds) : "");
}

void addMeasurementFlags(CLI::App& command, CompareOptions& options) {
  command.add_option("--lib", options.sweep.library, "The NCCL to compare with, in place of the system's")
      ->type_name("PATH");
  command.add_option("--only", options.only, "Run one library alone, and measure its init time and GPU memory")
      ->transform(CLI::IsMember({kTutti, kNccl}, CLI::ignore_case).description(""))
      ->type_name("tutti|nccl");
  addVary(command, options.variations);
  command.add_flag("--also-direct", options.alsoDirect, "With -G, repeat each sweep without a graph");
  command.add_flag("--mixed", options.sweep.mixesSizes, "With -m, give the calls of a group different sizes");
  command
      .add_option("--pretend-nodes", options.sweep.pretendedNodes,
                  "Divide the ranks among nodes that talk over loopback")
      ->check(CLI::Range(1, 64).description(""))
      ->type_name("N");
  command.add_flag("--copies", options.copies, "Also time a plain copy of the message on every rank");
  const auto chooseUnaligned = [&options](const std::string& text) {
    options.unalignedBytes = parseSize(text, "--unaligned");
  };
  command
      .add_option_function<std::string>("--unaligned", chooseUnaligned,
                                        "At this size of the sweep, also try an odd pointer and an odd count")
      ->type_name("SIZE");
}

bool sweepHas(const Options& sweep, size_t wanted) {
  std::optional bytes = sweep.minBytes;
  while (bytes && *bytes < wanted) bytes = sweep.sizeAfter(*bytes);
  return bytes == wanted;
}

}  // namespace

CLI::Option* addFile(CLI::App& command, const char* name, std::string& path, const char* help) {
  const auto notEmpty = [](const std::string& text) { return text.empty() ? "the file name is empty" : ""; };
  return command.add_option(name, path, help)->type_name("FILE")->check(notEmpty);
}

void addFileFlags(CLI::App& command, ResultFiles& files) {
  addFile(command, "--html", files.html, "Write a page with curves, ratios, hardware and settings");
  addFile(command, "--json", files.json, "Save the results, with hardware and settings");
  addFile(command, "--csv", files.csv, "Save the results as a table");
}

void addVary(CLI::App& command, std::vector<Variables>& variations) {
  const auto vary = [&variations](const std::vector<std::string>& lists) { variations = combinationsOf(lists); };
  command
      .add_option_function<std::vector<std::string>>("--vary", vary, "Sweep under each value of a variable. Repeatable")
      ->type_name("NAME=A,B")
      ->allow_extra_args(false)
      ->take_all();
}

CLI::App& addCompare(CLI::App& app, CompareOptions& options) {
  CLI::App& command = *app.add_subcommand("compare", "Time and check sweeps on Tutti and on NCCL, side by side");
  addCollectives(command, options, false);
  addComparisonFlags(command, options);
  addMeasurementFlags(command, options);
  addFileFlags(command, options.files);
  return command;
}

void finishCompareOptions(const CLI::App& command, std::vector<std::string> arguments, CompareOptions& options) {
  options.arguments = std::move(arguments);
  Options& sweep = options.sweep;
  // A step in bytes overrides the default factor, but not one that the user gave.
  if (command.count("-i") > 0 && command.count("-f") == 0) sweep.stepFactor = 1;
  // finishOptions checks -r only for a collective that has a root, so it is given such a collective if there is one.
  const auto rooted = std::ranges::find_if(options.collectives, &perf::Collective::hasRoot);
  sweep.collective = rooted != options.collectives.end() ? *rooted : options.collectives.front();
  finishOptions(sweep);
  if (sweep.iterations == 0) fail(Exit::usage, "with -n 0 there would be no time to compare.");
  if (sweep.split.groups() > 1)
    fail(Exit::usage, "only the perf programs take NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK. Unset them.");
  if (sweep.sizeCount() > kMostRows / (sweep.series().size() * options.collectives.size())) {
    fail(Exit::badSizes, "the sweep has {} sizes, and a run at most {} rows. Raise -i, or give -f 2.",
         sweep.sizeCount(), kMostRows);
  }
  if (sweep.pretendedNodes > 1) shapeForPretendedNodes(sweep);
  // Calls that share their buffers cannot be checked, and would be timed from the cache.
  sweep.leastBufferBytes =
      std::min(std::min(sweep.maxBytes, kMostBytesForGroup) * sweep.aggregated, kMostBytesForGroup);

  if (sweep.mixesSizes && sweep.aggregated == 1) fail(Exit::usage, "--mixed needs groups. Give -m 2 or more.");
  if (options.budgetMilliseconds && !(*options.budgetMilliseconds > 0)) {
    fail(Exit::usage, "--budget must be more than 0 milliseconds.");
  }
  if (options.unalignedBytes && sweep.unalignedElements > 0) {
    fail(Exit::usage, "--unaligned compares with the aligned sweep, which -u would shift. Give only one of them.");
  }
  if (options.unalignedBytes && !sweepHas(sweep, *options.unalignedBytes)) {
    fail(Exit::usage, "--unaligned {} is not a size of the sweep.", sizeText(*options.unalignedBytes));
  }
  if (sweep.launch.rank == 0) options.files.requireWritable();
}

CLI::App& addTune(CLI::App& app, TuneOptions& options) {
  constexpr double kBudgetMilliseconds = 10;
  CompareOptions& measuring = options.measuring;
  measuring.budgetMilliseconds = kBudgetMilliseconds;
  CLI::App& command = *app.add_subcommand("tune", "Time every algorithm and protocol, and save a tuning file");
  addCollectives(command, measuring, true);
  addComparisonFlags(command, measuring);
  command.get_option("-G")->default_str(fmt::format("{} on GPUs", kDefaultReplays));
  CLI::Option* output = addFile(command, "--output", options.output, "The tuning file. One that exists is added to");
  output->capture_default_str();
  addFile(command, "--lib", measuring.sweep.library, "Find the best settings of this NCCL in place of Tutti's")
      ->excludes(output);
  command.add_flag("--all", options.showsAll, "Print every candidate's measured and modelled time");
  addFileFlags(command, measuring.files);
  return command;
}

void finishTuneOptions(const CLI::App& command, std::vector<std::string> arguments, TuneOptions& options) {
  CompareOptions& measuring = options.measuring;
  const Options& sweep = measuring.sweep;
  finishCompareOptions(command, std::move(arguments), measuring);
  measuring.only = sweep.library.empty() ? kTutti : kNccl;
  options.choosesGraph = command.count("-G") == 0 && sweep.blocking == Blocking::never;
  for (const perf::Collective* each : measuring.collectives) {
    if (!isTunable(*each) || (each->name == "alltoall" && measuring.only == kNccl))
      fail(Exit::usage, "{} has no choice of algorithm in {}, so there is nothing to tune.", each->name,
           measuring.only);
  }
  if (sweep.shape.ranks() < 2) fail(Exit::usage, "one rank has nothing to tune. Give -g 2 or more.");
  if (sweep.checks == 0) fail(Exit::usage, "a candidate must be checked before it is recommended. Leave out -c 0.");
  if (sweep.types.size() > 1 || sweep.ops.size() > 1 || sweep.root == Options::kEveryRoot)
    fail(Exit::usage, "a choice depends only on the size, so give one type, one operator and one root.");
  if (sweep.launch.rank == 0 && measuring.only == kTutti) measuring.files.requireWritable({options.output});
}

CLI::App& addReport(CLI::App& app, ReportOptions& options) {
  CLI::App& command = *app.add_subcommand("report", "Set saved runs side by side, and fail on a regression");
  command
      .add_option("runs", options.inputs, "Tutti's JSON or CSV, or nccl-tests' log or JSON. The first is the baseline")
      ->type_name("FILE")
      ->required();
  command.add_option("--threshold", options.thresholdPercent, "Exit 7 if a time is this much above the baseline's")
      ->type_name("PERCENT");
  CLI::Option* expect = command
                            .add_option("--expect", options.expected.job.node.machine,
                                        "Set the run against what is modelled for: " + machineWords())
                            ->type_name("MACHINE");
  command.add_option("--nodes", options.expected.job.nodes, "The run's nodes, if its file does not show them")
      ->check(CLI::Range(1, kMostSimulatedRanks).description(""))
      ->needs(expect);
  addFabricFlags(command, options.expected.fabric);
  addFile(command, "--html", options.html, "Write a page with curves, ratios, hardware and settings");
  CLI::Option* svg = addFile(command, "--svg", options.svg, "Draw one plot, with a panel for each case");
  const std::map<std::string, Quantity> quantities = {
      {"time", Quantity::time}, {"bandwidth", Quantity::bandwidth}, {"ratio", Quantity::ratio}};
  command
      .add_option_function<std::string>(
          "--plot", [&options, quantities](const std::string& name) { options.plotted = quantities.at(name); },
          "What the plot shows")
      ->check(CLI::IsMember(quantities).description(""))
      ->type_name("time|bandwidth|ratio")
      ->needs(svg);
  command.add_option("--title", options.title, "The plot's title")->needs(svg);
  return command;
}

}  // namespace tutti::cli
