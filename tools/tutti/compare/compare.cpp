#include "tutti/compare/compare.h"

#include <algorithm>
#include <chrono>

#include "perf/job.h"
#include "perf/pretended_nodes.h"
#include "perf/table_text.h"
#include "tutti/compare/compare_table.h"

namespace tutti::cli {
namespace {

using namespace perf;

// The libraries to measure, with Tutti first, and the placement of their ranks.
struct LoadedLibraries {
  std::vector<Library> libraries;
  Placement placement;
  std::string sharingSettings;
  std::vector<std::vector<Library>> ofNodes;  // The same libraries for each pretended node.
};

// Prints and saves the results, on the worker that drives rank 0. The files are saved after every row, so that Ctrl-C,
// a hang or a crash loses no row.
class Recorder {
 public:
  Recorder(const CompareOptions& options, const LoadedLibraries& loaded, const std::vector<RankInfo>& ranks)
      : options_(options), results_(startResults(options, loaded.libraries, loaded.placement, ranks)) {
    if (options.onRow) return;
    for (const Library& library : loaded.libraries) printLine("# {} at {}", library.title(), library.path());
    printRanks(loaded.placement, loaded.sharingSettings, ranks);
    printMethod(options);
  }

  void add(const Row& row) {
    results_.samples.insert(results_.samples.end(), row.begin(), row.end());
    if (options_.onRow) return options_.onRow(results_);
    options_.files.save(results_);
    if (rows_.empty()) printTitles(row);
    printRow(row);
    rows_.push_back(row);
  }

  void endSweep() {
    if (options_.onRow) return;
    if (rows_[0][0].what.unaligned.empty()) {
      printSummary(rows_);
      aligned_ = rows_;
    } else {
      // The unaligned count is one element short, so its row is compared with the first aligned row that is at least as
      // large.
      const auto isLargeEnough = [&](const Row& row) { return row[0].bytes >= rows_[0][0].bytes; };
      printLossToAlignment(rows_[0], *std::ranges::find_if(aligned_, isLargeEnough));
    }
    rows_.clear();
  }

  // Init time and GPU memory are recorded only for a library that runs alone. Of two libraries in a process, the first
  // would be charged for the driver's one-time setup.
  void finish(double initSeconds, std::optional<double> gpuBytesPerRank) {
    if (options_.onRow) return;
    if (results_.libraries.size() == 1) {
      results_.libraries[0].initSeconds = initSeconds;
      results_.libraries[0].gpuBytesPerRank = gpuBytesPerRank;
      printFootprint(results_.libraries[0]);
    }
    results_.finished = true;
    options_.files.save(results_);
  }

 private:
  const CompareOptions& options_;
  Results results_;
  std::vector<Row> rows_;
  std::vector<Row> aligned_;
};

// Returns whether every result was right. `recorder` is null on all workers but the one that drives rank 0.
bool runSweeps(const Comparison& comparison, const std::vector<Sweep>& sweeps, Recorder* recorder) {
  size_t done = 0;
  bool allRight = true;
  for (const Sweep& sweep : sweeps) {
    for (const SweepPoint& point : sweep) {
      const Row row = measureShowingProgress(comparison, point, done++, pointsIn(sweeps));
      allRight = allRight && std::ranges::all_of(row, &Sample::isRight);
      if (recorder) recorder->add(row);
    }
    if (recorder) recorder->endSweep();
  }
  return allRight;
}

Exit work(Team& team, const CompareOptions& options, const LoadedLibraries& loaded) {
  const std::vector<Sweep> sweeps = planSweeps(options);
  Options widest = options.sweep;
  if (options.unalignedBytes) widest.unalignedElements = 1;
  const std::vector<Library>& libraries = loaded.ofNodes[pretendedNodeOf(options.sweep, team.index())];
  // The last library, which is NCCL if it runs, allocates the buffers. NCCL registers only its own allocations as
  // windows.
  const Worker worker(team, widest, loaded.placement, libraries.back());
  const std::vector<RankInfo> ranks = worker.describeAllRanks();
  const auto recorder = team.isLeader() ? std::make_unique<Recorder>(options, loaded, ranks) : nullptr;

  // The CUDA context, the streams and the buffers already exist, so their memory and time are not charged to the
  // library.
  const Rank& first = worker.ranks().front();
  const auto freeBefore = static_cast<double>(first.device->freeBytes());
  team.barrier();
  const auto start = std::chrono::steady_clock::now();
  const Comparison comparison(worker, libraries, options);
  const std::chrono::duration<double> init = std::chrono::steady_clock::now() - start;

  const bool allRight = runSweeps(comparison, sweeps, recorder.get());
  const double taken = freeBefore - static_cast<double>(first.device->freeBytes());
  const bool onGpu = loaded.placement.backend() == perf::Backend::cuda;
  const double share = taken / loaded.placement.ranksOnDeviceOf(first.number);
  if (recorder) recorder->finish(init.count(), onGpu ? std::optional(share) : std::nullopt);
  return allRight ? Exit::success : Exit::wrongResult;
}

Library openNccl(const std::string& chosen) {
  std::string whyNot;
  const std::optional<Library> nccl =
      Library::tryOpen(chosen.empty() ? "libnccl.so.2" : std::filesystem::absolute(chosen).string(), whyNot);
  if (!nccl) {
    fail(Exit::unsupported, "found no NCCL to compare with: {}. {} `--only tutti` needs none.", whyNot, kNcclAdvice);
  }
  if (nccl->isTutti()) {
    fail(Exit::unsupported, "{} is Tutti, which cannot be compared with itself. {}", nccl->path(), kNcclAdvice);
  }
  return *nccl;
}

// NCCL is loaded before Tutti. Afterwards the name libnccl.so.2 would resolve to Tutti, and Tutti might already have
// read the variables that are set here for a shared GPU.
WorkerMain setUpProcess(const CompareOptions& options, Peers& peers) {
  const Library first = options.only == kTutti ? Library::open(Library::tuttiPath()) : openNccl(options.sweep.library);
  LoadedLibraries loaded{{first}, Placement(first, options.sweep, peers)};
  loaded.sharingSettings = prepareNcclToShareGpus(first, loaded.placement);
  if (options.only.empty()) {
    const Library tutti = Library::open(Library::tuttiPath());
    if (tutti.backend() != loaded.placement.backend()) {
      fail(Exit::unsupported, "{} cannot run on the {} back end, which Tutti is using. Check TUTTI_BACKEND.",
           first.title(), tutti.backend() == perf::Backend::host ? "host" : "CUDA");
    }
    loaded.libraries.insert(loaded.libraries.begin(), tutti);
  }
  loaded.ofNodes.resize(options.sweep.pretendedNodes);
  for (const Library& library : loaded.libraries) {
    const std::vector<Library> each = librariesOfNodes(library, options.sweep, loaded.placement);
    for (size_t node = 0; node < each.size(); ++node) loaded.ofNodes[node].push_back(each[node]);
  }
  return [loaded, &options](Team& team) { return work(team, options, loaded); };
}

}  // namespace

std::string programOf(const CompareOptions& options) {
  std::string text = "compare";
  for (const perf::Collective* collective : options.collectives) text += fmt::format(" {}", collective->name);
  text += fmt::format(" --repeats {}", options.repeats);
  for (const Variables& each : options.variations) text += fmt::format(" {}", textOf(each));
  if (!options.only.empty()) text += " --only " + options.only;
  if (options.budgetMilliseconds) text += fmt::format(" --budget {}", *options.budgetMilliseconds);
  if (options.unalignedBytes) text += fmt::format(" --unaligned {}", *options.unalignedBytes);
  if (options.sweep.mixesSizes) text += " --mixed";
  return text + (options.alsoDirect ? " --also-direct" : "") + (options.copies ? " --copies" : "");
}

Exit compare(const CompareOptions& options) {
  reserveHardwareQueues();
  return runJob(options.sweep, programOf(options), [&](Peers& peers) { return setUpProcess(options, peers); });
}

}  // namespace tutti::cli
