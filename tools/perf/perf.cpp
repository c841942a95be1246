#include "perf/perf.h"

#include <algorithm>
#include <map>

#include "common/wording.h"
#include "perf/benchmark.h"
#include "perf/job.h"
#include "perf/progress.h"
#include "perf/report.h"

namespace tutti::perf {
namespace {

using Reports = std::vector<std::unique_ptr<Report>>;

Measurement measure(const Communicators& comms, const Operation& operation, Place place) {
  Benchmark benchmark(comms, operation, place);
  const double microseconds = benchmark.time();
  return {microseconds, benchmark.cpuTime(), benchmark.iterationTimes(), benchmark.check()};
}

// Asks Tutti for the plan of each size of the sweep, and returns whether that size runs a custom schedule. The sizes
// are those of the table's rows. The map is empty for another library, which cannot be asked.
std::map<size_t, bool> findCustomSchedules(const Communicators& comms) {
  // A sweep in steps of a few bytes can have billions of sizes, and planning them all would hold up its first row.
  constexpr int kMostSizesPlanned = 1 << 16;
  const Options& options = comms.worker().options();
  const auto getPlan = comms.library().commGetPlan.address;
  std::map<size_t, bool> isCustom;
  for (const Operation& series : options.series()) {
    // tuttiCommGetPlan plans for root 0, and the operator does not affect a plan.
    if (getPlan == nullptr || series.root > 0 || (series.collective->reduces() && series.op != options.ops[0]))
      continue;
    std::optional bytes = options.minBytes;
    for (int planned = 0; bytes && planned < kMostSizesPlanned; ++planned, bytes = options.sizeAfter(*bytes)) {
      const Operation operation = series.sized(*bytes);
      if (operation.count == 0) continue;
      tuttiPlan_t plan{};
      // A call that cannot be planned fails again when the sweep reaches it, and is reported there.
      if (getPlan(comms[0], operation.collective->function, operation.count, operation.type->id, &plan) != ncclSuccess)
        break;
      isCustom[operation.bytes()] = std::string_view(plan.algorithm) == "Custom";
    }
  }
  return isCustom;
}

// Names the sizes that run a custom schedule, such as "1 KiB to 64 KiB, 4 MiB". It is empty if there are none.
std::string describeCustomSizes(const Communicators& comms) {
  const std::map<size_t, bool> sizes = findCustomSchedules(comms);
  const auto isCustom = [](const auto& entry) { return entry.second; };
  std::string text;
  for (auto first = std::ranges::find_if(sizes, isCustom); first != sizes.end();) {
    const auto end = std::find_if_not(first, sizes.end(), isCustom);
    text += (text.empty() ? "" : ", ") + cli::sizeText(first->first);
    if (std::next(first) != end) text += " to " + cli::sizeText(std::prev(end)->first);
    first = std::find_if(end, sizes.end(), isCustom);
  }
  return !text.empty() && comms.worker().options().collective->hasRoot() ? text + ", with root 0" : text;
}

// A new link's slots are slow the first time round. One large call goes through them all, but small ones take one each,
// and so would inflate the first row.
void warmUpLinks(const Communicators& comms) {
  constexpr size_t kMostBytes = 1 << 20;
  constexpr int kCalls = 32;
  Options options = comms.worker().options();
  if (options.warmUps == 0 || options.minBytes > kMostBytes) return;
  options.warmUps = kCalls;
  options.aggregated = 1;
  options.graphReplays = 0;
  const Benchmark untimed(comms, options.series()[0].sized(options.minBytes), Place::outOfPlace, options,
                          Benchmark::Workload::collective);
}

void sweep(const Communicators& comms, const Reports& reports, Summary& summary) {
  const Options& options = comms.worker().options();
  const size_t total = options.sizeCount() * options.series().size();
  size_t done = 0;
  for (const Operation& series : options.series()) {
    for (std::optional bytes = options.minBytes; bytes; bytes = options.sizeAfter(*bytes)) {
      const Operation operation = series.sized(*bytes);
      std::optional<ProgressLine> progress;
      if (comms.worker().team().isLeader())
        progress.emplace(done++, total, fmt::format("{} B of {}", operation.bytes(), operation.type->name));
      const Row row{operation, measure(comms, operation, Place::outOfPlace), measure(comms, operation, Place::inPlace)};
      progress.reset();
      summary.add(row);
      for (const auto& report : reports) report->add(row);
    }
  }
}

Exit work(Team& team, Setup setup) {
  const PerfOptions& options = setup.options;
  const Worker worker(team, options.sweep, setup.placement, setup.library);
  setup.ranks = worker.describeAllRanks();
  Reports reports;
  if (team.isLeader()) {
    if (!options.jsonPath.empty()) reports.push_back(makeJsonReport(setup));
    reports.push_back(makeTableReport(setup));
  }

  // Asking may wait for the GPU, so all workers stand still meanwhile.
  const auto freeBytes = [&] {
    if (!options.showsMemory) return 0.0;
    team.barrier();
    return static_cast<double>(team.allGather(worker.ranks()[0].device->freeBytes())[0]);
  };
  const double freeBeforeInit = freeBytes();
  const Communicators comms(worker, setup.library);
  const double freeAfterInit = freeBytes();
  const std::string customSizes = team.isLeader() ? describeCustomSizes(comms) : "";
  for (const auto& report : reports) report->start(customSizes);
  warmUpLinks(comms);
  Summary summary{options.minBandwidth};
  for (int64_t cycle = 0; options.cycles == 0 || cycle < options.cycles; ++cycle) sweep(comms, reports, summary);
  summary.initBytes = freeBeforeInit - freeAfterInit;
  summary.sweepBytes = freeAfterInit - freeBytes();
  for (const auto& report : reports) report->finish(summary);
  return summary.wrong == 0 && summary.isFastEnough() ? Exit::success : Exit::wrongResult;
}

WorkerMain setUpProcess(const PerfOptions& options, Peers& peers) {
  const std::string& chosen = options.sweep.library;
  const Library library = Library::open(chosen.empty() ? Library::tuttiPath().string() : chosen);
  const Placement placement(library, options.sweep, peers);
  const std::string settings = library.isTutti() ? "" : prepareNcclToShareGpus(library, placement);
  return [=, &options](Team& team) { return work(team, {options, library, placement, settings}); };
}

}  // namespace

int perfMain(const char* collective, int argc, char** argv) {
  return static_cast<int>(guarded([&] {
    const auto options = parsePerfFlags(findByName(collectivesOfPerf(), collective, "a collective"), argc, argv);
    if (!options) return Exit::success;
    reserveHardwareQueues();
    return runJob(options->sweep, fmt::format("perf -N {}{}", options->cycles, options->showsMemory ? " -M 1" : ""),
                  [&](Peers& peers) { return setUpProcess(*options, peers); });
  }));
}

}  // namespace tutti::perf
