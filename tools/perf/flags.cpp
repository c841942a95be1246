#include "perf/flags.h"

#include <CLI/CLI.hpp>
#include <bit>

#include "base/text.h"
#include "common/wording.h"
#include "perf/library.h"

namespace tutti::perf {
namespace {

constexpr int kMaxRanks = 1024;
constexpr int kMaxRepetitions = 1'000'000'000;

template <class Row>
std::vector<const Row*> someOrAll(std::span<const Row> table, std::string_view names, std::string_view what) {
  std::vector<const Row*> rows;
  if (names == "all") {
    for (const Row& row : table) rows.push_back(&row);
    return rows;
  }
  for (const std::string_view name : split(names, ',')) {
    const Row* row = &findByName(table, name, what);
    if (std::ranges::count(rows, row) == 0) rows.push_back(row);
  }
  if (rows.empty()) fail(Exit::usage, "'{}' is not {}.", names, what);
  return rows;
}

template <class Value>
void addNumber(CLI::App& app, const char* names, Value& value, int least, int most, const char* help) {
  app.add_option_function<int>(
         names, [&value](int number) { value = static_cast<Value>(number); }, help)
      ->check(CLI::Range(least, most).description(""))
      ->default_str(std::to_string(static_cast<int>(value)));
}

void addSize(CLI::App& app, const char* names, size_t& bytes, const char* help) {
  const std::string_view flag(names, 2);
  app.add_option_function<std::string>(
         names, [&bytes, flag](const std::string& text) { bytes = cli::parseSize(text, flag); }, help)
      ->type_name("SIZE")
      ->default_str(bytes >= (1 << 20) ? fmt::format("{}M", bytes >> 20) : fmt::format("{}K", bytes >> 10));
}

// Adds a flag that selects rows of `table` by name, or all of them by "all".
template <class Row>
void addChoice(CLI::App& app, const char* names, std::vector<const Row*>& chosen, std::span<const Row> table,
               const char* initial, const char* what) {
  const auto choose = [&chosen, table, what](const std::string& name) { chosen = someOrAll(table, name, what); };
  choose(initial);
  std::string help;
  for (const Row& row : table) help += fmt::format("{}, ", row.name);
  app.add_option_function<std::string>(names, choose, help + "several with commas, or all")
      ->type_name("NAME")
      ->default_str(initial);
}

void addOperationFlags(CLI::App& app, Options& options) {
  addSizeFlags(app, options);
  addChoice(app, "-o,--op", options.ops, operators(), "sum", "an operator");
  addNumber(app, "-r,--root", options.root, Options::kEveryRoot, kMaxRanks, "The root rank; -1 for each in turn");
  addNumber(app, "-u,--unalign", options.unalignedElements, 0, 1 << 20, "Shift the buffers by this many elements");
  addNumber(app, "-R,--local_register", options.registration, 0, 2, "Register: 0 nothing, 1 buffers, 2 windows");
}

void addRankFlags(CLI::App& app, Options& options) {
  addNumber(app, "-g,--ngpus", options.shape.ranksPerThread, 1, kMaxRanks, "Ranks for each thread");
  addNumber(app, "-t,--nthreads", options.shape.threads, 1, kMaxRanks, "Threads for each process");
  addNumber(app, "--procs", options.shape.processes, 1, kMaxRanks, "Processes to start on this machine");
  app.add_flag("--share-gpus", options.shareGpus, "Let ranks share GPUs when there are several, but too few");
  addLaunchFlags(app, options.launchFlags);
}

void addTimingFlags(CLI::App& app, Options& options) {
  addNumber(app, "-n,--iters", options.iterations, 0, kMaxRepetitions, "Timed iterations");
  addNumber(app, "-w,--warmup_iters", options.warmUps, 0, kMaxRepetitions, "Untimed iterations before them");
  addNumber(app, "-m,--agg_iters", options.aggregated, 1, 1 << 20, "Operations grouped into one iteration");
  addNumber(app, "-G,--cudagraph", options.graphReplays, 0, kMaxRepetitions,
            "Capture the iterations in a CUDA graph and time this many replays");
  addNumber(app, "-c,--check", options.checks, 0, kMaxRepetitions, "Rounds of checking the results");
  addNumber(app, "-a,--average", options.average, 0, 3, "The time of: 0 rank 0, 1 the mean, 2 fastest, 3 slowest");
  addNumber(app, "-z,--blocking", options.blocking, 0, 3,
            "1 wait and barrier after each operation, 2 only wait, 3 both after each iteration");
  addNumber(app, "-T,--timeout", options.timeoutSeconds, 0, kMaxRepetitions,
            "Seconds that initialisation or one timed loop may take; 0 for no limit");
}

// Those of nccl-tests that only the perf programs take.
void addReportingFlags(CLI::App& app, PerfOptions& options) {
  addNumber(app, "-N,--run_cycles", options.cycles, 0, kMaxRepetitions, "Times to run the sweep; 0 for ever");
  addNumber(app, "-C,--report_cputime", options.showsCpuTime, 0, 1, "1 shows how long the calls took to return");
  addNumber(app, "-S,--report_timestamps", options.showsTimestamps, 0, 1, "1 ends each row with the date and time");
  addNumber(app, "-M,--memory", options.showsMemory, 0, 1, "1 reports the memory that the library took");
  addNumber(app, "-I,--per_iter_timing", options.sweep.timesEachIteration, 0, 1,
            "1 adds the spread of the iterations' times");
  addNumber(app, "-K,--per_iter_skip", options.skippedIterations, 0, kMaxRepetitions,
            "Leading iterations to leave out of that");
  app.add_option("-J,--output_file", options.jsonPath, "Also write the results to this .json file")->type_name("PATH");
}

void addLibraryFlags(CLI::App& app, Options& options) {
  app.add_option("--lib", options.library, "A library with NCCL's ABI to run in place of Tutti")->type_name("PATH");
  addNumber(app, "-y,--stream_null", options.usesNullStream, 0, 1, "1 uses CUDA's legacy default stream");
  app.add_option("-x,--cta_policy", options.ctaPolicy, "The communicator's CTAPolicy")
      ->check(CLI::Range(0, 3).description(""));
  const auto refuseKernels = [](int number) {
    if (number != 0)
      fail(Exit::unsupported, "-D {} needs NCCL's device-side API, which these programs do not use.", number);
  };
  app.add_option_function<int>("-D,--device_implementation", refuseKernels, "Only 0, the library's own kernels");
  app.add_option_function<int>(
      "-V,--device_cta_count", [](int /*blocks*/) {}, "No effect, since it belongs to -D");
  app.add_option_function<int>(
      "-p,--parallel_init", [](int /*flag*/) {}, "No effect: each thread always inits its own ranks");
}

void checkPerfOptions(PerfOptions& options) {
  Options& sweep = options.sweep;
  if (sweep.collective->stages != nullptr && !std::has_single_bit(static_cast<unsigned>(sweep.ranksInGroup())))
    fail(Exit::unsupported, "a hypercube needs a power of two of ranks, and there are {}.", sweep.ranksInGroup());
  if (sweep.usesNullStream && sweep.graphReplays > 0)
    fail(Exit::usage, "the null stream (-y) cannot be captured in a graph (-G). Give only one of them.");
  if (sweep.timesEachIteration && sweep.graphReplays > 0) {
    fmt::print(stderr, "The iterations of a graph (-G) cannot be timed apart, so -I is passed over.\n");
    sweep.timesEachIteration = false;
  }
  constexpr int kMostTimedApart = 1 << 20;
  if (sweep.timesEachIteration && (sweep.iterations > kMostTimedApart || options.skippedIterations >= sweep.iterations))
    fail(Exit::usage, "with -I, -n must be above -K and at most {}.", kMostTimedApart);
}

void adoptLaunch(Options& options) {
  options.launch = detectLaunch(options.launchFlags);
  const int launched = options.launch.size;
  if (launched == 1) return;
  if (launched > kMaxRanks) fail(Exit::usage, "the launcher started {} ranks; the most is {}.", launched, kMaxRanks);
  if (options.shape.processes > 1) {
    fail(Exit::usage, "this is already one of {} processes. Start more of them in place of --procs.", launched);
  }
  options.shape.processes = launched;
}

// What --version prints: Tutti's version on the first line, then what was built and where the library is.
std::string describeBuild() {
  const std::filesystem::path library = Library::tuttiPath();
  return fmt::format("Tutti {}\nInterface: NCCL {}.{}.{}\nBack ends: {}\nLibrary:   {}{}", TUTTI_VERSION, NCCL_MAJOR,
                     NCCL_MINOR, NCCL_PATCH, TUTTI_BACKENDS, library.string(), exists(library) ? "" : " (missing)");
}

}  // namespace

void addLaunchFlags(CLI::App& app, LaunchFlags& launch) {
  app.add_option("--rank", launch.rank, "Which process this is, when they are started by hand")
      ->check(CLI::Range(0, kMaxRanks - 1).description(""));
  app.add_option("--nranks", launch.size, "How many processes are started by hand")
      ->check(CLI::Range(1, kMaxRanks).description(""));
  app.add_option("--root-address", launch.rootAddress, "Where rank 0 listens for the other processes")
      ->type_name("HOST:PORT");
}

void addSizeFlags(CLI::App& app, Options& options) {
  addSize(app, "-b,--minbytes", options.minBytes, "First size; K, M and G are powers of 1024");
  addSize(app, "-e,--maxbytes", options.maxBytes, "Last size");
  addSize(app, "-i,--stepbytes", options.stepBytes, "Bytes from one size to the next");
  addNumber(app, "-f,--stepfactor", options.stepFactor, 1, kMaxRepetitions, "Above 1, multiply sizes and ignore -i");
  addChoice(app, "-d,--datatype", options.types, dataTypes(), "float", "a data type");
}

void addSweepFlags(CLI::App& app, Options& options) {
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  addOperationFlags(app, options);
  addRankFlags(app, options);
  addTimingFlags(app, options);
}

bool parseFlags(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", describeBuild, "Print the version, the back ends and where the library is");
  app.get_formatter()->column_width(36);
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    fail(Exit::usage, "{}. Run with --help for the usage.", error.what());
  }
}

void checkSizes(const Options& options) {
  if (options.minBytes > options.maxBytes) {
    fail(Exit::badSizes, "the first size (-b, {} bytes) is above the last (-e, {} bytes).", options.minBytes,
         options.maxBytes);
  }
  if (options.stepFactor == 1 && options.stepBytes == 0 && options.minBytes < options.maxBytes) {
    fail(Exit::badSizes, "with -i 0 the sweep would never reach its last size.");
  }
}

void finishOptions(Options& options) {
  adoptLaunch(options);
  checkSizes(options);
  const int ranks = options.shape.ranks();
  if (ranks > kMaxRanks) fail(Exit::usage, "the processes, -t and -g make {} ranks; the most is {}.", ranks, kMaxRanks);
  options.split = Split::fromEnvironment(options.shape.processes, ranks / options.shape.processes);
  if (options.collective->hasRoot() && options.root >= options.ranksInGroup()) {
    fail(Exit::usage, "-r {} is not a rank: they run from 0 to {}.", options.root, options.ranksInGroup() - 1);
  }
  if (options.graphReplays > 0 && options.blocking != Blocking::never) {
    fail(Exit::usage, "-z waits between operations, which a graph (-G) cannot do. Give only one of them.");
  }
}

std::optional<PerfOptions> parsePerfFlags(const Collective& collective, int argc, char** argv) {
  PerfOptions options;
  options.sweep.collective = &collective;
  options.arguments.assign(argv, argv + argc);

  CLI::App app(fmt::format("Times and checks {} over a range of sizes.", collective.name));
  addSweepFlags(app, options.sweep);
  addReportingFlags(app, options);
  addLibraryFlags(app, options.sweep);
  if (!parseFlags(app, argc, argv)) return std::nullopt;

  finishOptions(options.sweep);
  checkPerfOptions(options);
  if (app.count("-J") > 0 && !options.jsonPath.ends_with(".json")) {
    fail(Exit::usage, "-J '{}' must end in .json, the only format there is.", options.jsonPath);
  }
  options.minBandwidth = cli::numberFromEnvironment("NCCL_TESTS_MIN_BW");
  return options;
}

}  // namespace tutti::perf
