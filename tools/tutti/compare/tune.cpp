#include "tutti/compare/tune.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "common/wording.h"
#include "perf/children.h"
#include "perf/job.h"
#include "perf/table_text.h"
#include "plan/schedule_file.h"
#include "plan/tuning.h"
#include "tutti/compare/case_table.h"
#include "tutti/compare/compare.h"
#include "tutti/compare/compare_table.h"
#include "tutti/compare/isolated_runs.h"
#include "tutti/compare/tune_table.h"

namespace tutti::cli {
namespace {

using namespace perf;

Variables forcing(std::string_view algorithm, const char* protocol) {
  return {{"NCCL_ALGO", std::string(algorithm)}, {"NCCL_PROTO", protocol}};
}

// Adds each built-in algorithm and protocol that is allowed, and then each schedule file that serves the collective,
// under the same protocols. Gives the file of each of the comparison's candidates, or null.
std::vector<const ScheduleFile*> addCandidates(Comparison& comparison, const Library& library,
                                               const Operation& operation, const std::vector<ScheduleFile>& files) {
  std::vector<const ScheduleFile*> fileOf = {nullptr};
  std::set<std::string> protocols;
  for (const tuttiCandidate_t& each : candidatesFor(comparison.first(), operation)) {
    comparison.addCandidate(library, forcing(each.algorithm, each.protocol));
    fileOf.push_back(nullptr);
    protocols.insert(each.protocol);
  }
  for (const ScheduleFile& file : files) {
    if (file.schedule.size() != operation.ranks ||
        file.schedule.collective != collectiveNamed(operation.collective->function))
      continue;
    for (const std::string& protocol : protocols) {
      comparison.addCandidate(library, {{"TUTTI_SCHEDULE_FILE", file.entry}, {"NCCL_PROTO", protocol}});
      fileOf.push_back(&file);
    }
  }
  return fileOf;
}

// Names each file's samples by its label. Outside a file's sizes a built-in algorithm ran, and that sample is dropped.
Row labelFiles(const Row& row, const std::vector<const ScheduleFile*>& fileOf) {
  Row labelled;
  for (size_t index = 0; index < row.size(); ++index) {
    const ScheduleFile* const file = index < fileOf.size() ? fileOf[index] : nullptr;
    if (file != nullptr && row[index].algorithm != "Custom") continue;
    labelled.push_back(row[index]);
    if (file != nullptr) labelled.back().algorithm = file->label;
  }
  return labelled;
}

CompareOptions measuringOn(const perf::Backend backend, const TuneOptions& options) {
  CompareOptions measuring = options.measuring;
  if (options.choosesGraph && backend == perf::Backend::cuda) measuring.sweep.graphReplays = kDefaultReplays;
  return measuring;
}

void printTuneMethod(const CompareOptions& options) {
  printMethod(options);
  printLine("# The ratio is the time of the library's own choice over that of the best one that can be forced.");
}

// Adds measurements to the tuning file, and keeps its entries for other jobs, collectives and sizes.
class TuningWriter {
 public:
  TuningWriter(const std::string& path, const std::set<std::string>& devices, std::string job) : job_(std::move(job)) {
    try {
      if (std::filesystem::exists(path) && std::filesystem::file_size(path) > 0) tuning_ = Tuning::read(path);
      for (const std::string& device : devices) tuning_.requireDevice(device);
    } catch (const Error& error) {
      fail(Exit::usage, "{} It is left as it is: name another file with --output.", printable(error.what()));
    }
    tuning_.path = path;
    tuning_.devices.insert(devices.begin(), devices.end());
  }

  // Records the times at one size. A candidate with wrong results, or one that wins only by noise, is left out, so that
  // the planner never chooses it there.
  void add(const Operation& operation, const Row& row) {
    const auto collective = collectiveNamed(operation.collective->function).value_or(tutti::Collective::allReduce);
    auto& times = tuning_.jobs[job_][collective][operation.blockBytes()];
    times.clear();
    for (const Sample& each : row) {
      const std::optional<Tuning::AlgoProto> algoProto = algoProtoNamed(each.algorithm + " " + each.protocol);
      if (algoProto && !each.settings.empty() && each.isRight() && !gainsWithinNoise(row, each))
        times[*algoProto] = each.time();
    }
    replaceFile(tuning_.path, tuning_.toJson(), false);
  }

  void finish() const {
    replaceFile(tuning_.path, tuning_.toJson());
    printLine("#\n# Saved for this job: {}", job_);
    printLine("# To use it, set TUTTI_TUNING_FILE to {}", printable(std::filesystem::absolute(tuning_.path)));
  }

 private:
  std::string job_;
  Tuning tuning_;
};

// Returns the description by which the tuning file identifies this job, and adds all ranks' device models to `devices`.
std::string describeJob(const Communicators& comms, std::set<std::string>& devices) {
  tuttiDescription_t description{};
  for (size_t i = 0; i < comms.worker().ranks().size(); ++i) {
    comms.library().call(comms.library().commDescribe, comms[i], &description);
    for (const tuttiDescription_t& each : comms.worker().team().allGather(description)) devices.insert(each.device);
  }
  return description.job;
}

// Tutti reads its variables for each communicator, so one process can have all the candidates take turns.
Exit tuneInTeam(Team& team, const TuneOptions& options, const Library& library, const perf::Placement& placement,
                const std::vector<ScheduleFile>& files) {
  const CompareOptions measuring = measuringOn(placement.backend(), options);
  const std::vector<Sweep> sweeps = planSweeps(measuring);
  const Worker worker(team, measuring.sweep, placement, library);
  const std::vector<RankInfo> ranks = worker.describeAllRanks();
  const std::vector<Library> libraries = {library};
  Results results = startResults(measuring, libraries, placement, ranks);
  if (team.isLeader()) {
    printLine("# {} at {}", library.title(), library.path());
    printRanks(placement, "", ranks);
    printTuneMethod(measuring);
    for (const ScheduleFile& file : files)
      printLine("# {} is \"{}\", for {}, from {}", file.label, file.schedule.name, file.schedule.purpose(),
                printable(file.entry));
  }

  std::optional<TuningWriter> writer;
  size_t done = 0;
  bool allRight = true;
  for (const Sweep& sweep : sweeps) {
    Comparison comparison(worker, libraries, measuring);
    std::set<std::string> devices;
    const std::string job = describeJob(comparison.first(), devices);
    if (team.isLeader() && !writer) writer.emplace(options.output, devices, job);
    const std::vector<const ScheduleFile*> fileOf = addCandidates(comparison, library, sweep[0].operation, files);

    std::optional<TuneTable> printer;
    if (team.isLeader()) printer.emplace(sweep[0].asCase(), options.showsAll);
    for (const SweepPoint& point : sweep) {
      const Row row = labelFiles(measureShowingProgress(comparison, point, done++, pointsIn(sweeps)), fileOf);
      allRight = allRight && std::ranges::all_of(row, &Sample::isRight);
      if (!printer || !writer) continue;
      results.samples.insert(results.samples.end(), row.begin(), row.end());
      measuring.files.save(results);
      writer->add(point.operation, row);
      printer->add(row);
    }
    if (printer) printer->finish();
  }
  if (writer) {
    results.finished = true;
    measuring.files.save(results);
    writer->finish();
  }
  return allRight ? Exit::success : Exit::wrongResult;
}

std::vector<ScheduleFile> scheduleFilesToTime() {
  try {
    return readScheduleFiles(Settings::fromEnvironment());
  } catch (const Error& error) {
    fail(Exit::usage, "{}", printable(error.what()));
  }
}

Exit tuneTutti(const TuneOptions& options) {
  const std::vector<ScheduleFile> files = scheduleFilesToTime();
  // Either would override the candidate that is to be measured. An empty value also hides one in nccl.conf.
  for (const char* name : {"TUTTI_TUNING_FILE", "TUTTI_SCHEDULE_FILE"}) setenv(name, "", 1);
  // The candidates take turns. Otherwise their number would make them all run the kernels for a crowded GPU.
  setenv("TUTTI_SERIAL_COMMS", "1", 1);
  reserveHardwareQueues();
  const Options& sweep = options.measuring.sweep;
  return runJob(sweep, "tune " + programOf(options.measuring), [&](Peers& peers) -> WorkerMain {
    const Library library = Library::open(Library::tuttiPath());
    const perf::Placement placement(library, sweep, peers);
    return [=, &options, &files](Team& team) { return tuneInTeam(team, options, library, placement, files); };
  });
}

// The settings under which NCCL is timed. The first is empty, for NCCL's own choice. NCCL refuses any that the hardware
// does not support.
std::vector<Variables> candidatesOfNccl(std::string_view collective) {
  std::vector<Variables> candidates(1);
  for (const char* protocol : {"LL", "LL128", "Simple"}) {
    candidates.push_back(forcing("Ring", protocol));
    if (collective == "all_reduce") candidates.push_back(forcing("Tree", protocol));
  }
  if (collective == "broadcast" || collective == "reduce") return candidates;
  candidates.push_back(forcing("NVLS", "Simple"));
  candidates.push_back(forcing(collective == "all_reduce" ? "NVLSTree" : "PAT", "Simple"));
  return candidates;
}

// Asks the library for its back end in a child process, because this process must not use CUDA before it forks.
perf::Backend backendOfNccl(const std::string& path) {
  Children child;
  child.start([&] { return Library::open(path).backend() == perf::Backend::host ? Exit::unsupported : Exit::success; });
  const Exit answer = child.wait();
  if (answer != Exit::success && answer != Exit::unsupported) std::_Exit(static_cast<int>(answer));
  return answer == Exit::success ? perf::Backend::cuda : perf::Backend::host;
}

Exit tuneNccl(const TuneOptions& options) {
  const CompareOptions measuring = measuringOn(backendOfNccl(options.measuring.sweep.library), options);
  size_t total = 0;
  for (const perf::Collective* collective : measuring.collectives) total += candidatesOfNccl(collective->name).size();
  IsolatedRuns runs(measuring, total);
  for (const perf::Collective* collective : measuring.collectives) {
    for (const Variables& each : candidatesOfNccl(collective->name)) runs.run(kNccl, each, *collective);
  }
  const Exit code = runs.finish();
  if (!runs.isLeader()) return code;

  const std::vector<SavedRun> saved = {{"", runs.results()}};
  printMetadata(saved[0]);
  printTuneMethod(measuring);
  for (const CaseTable& table : tablesOf(saved)) {
    TuneTable printer(table.what, options.showsAll);
    for (const uint64_t bytes : table.sizes) {
      Row row;
      for (const Column& column : table.columns) {
        if (const Sample* sample = column.at(bytes)) row.push_back(*sample);
      }
      printer.add(row);
    }
    printer.finish();
  }
  printLine("#\n# Unless NCCL chooses LL128 by itself on this hardware, do not force it: it may corrupt data rarely.");
  return code;
}

}  // namespace

Exit tune(const TuneOptions& options) {
  return options.measuring.sweep.library.empty() ? tuneTutti(options) : tuneNccl(options);
}

}  // namespace tutti::cli
