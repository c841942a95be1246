#include "comm/enqueue/submission.h"

#include <algorithm>
#include <utility>

#include "base/backoff.h"
#include "base/log.h"
#include "base/per_thread.h"
#include "comm/async_job.h"

namespace tutti {
namespace {

// One communicator's share of a group.
struct Part {
  Communicator::Use use;
  WorkList& list;
  std::span<const cudaStream_t> streams;
  cudaEvent_t launchEvent;
  BatchInfo batch{};
  bool done = false;

  Engine& engine() const { return use.engine(); }
  Executor& executor() const { return *engine().executor; }
  StreamOrdering* ordering() const { return executor().streamOrdering(); }
  FlightRecorder& recorder() const { return use.health().recorder(); }
  const Device& device() const { return *use.communicator()->device(); }
  bool needsLinks() const { return !list.unstored.empty(); }
};

// This thread's list of parts, for the length of one submission. The list keeps its memory from call to call.
class Parts {
 public:
  Parts() = default;
  Parts(const Parts&) = delete;
  ~Parts() { list_.clear(); }

  std::vector<Part>& list() const { return list_; }

 private:
  std::vector<Part>& list_ = perThread<std::vector<Part>>();
};

cudaEvent_t launchEventOf(std::span<const Call> calls) {
  cudaEvent_t event = nullptr;
  for (const Call& call : calls) {
    if (call.launchEvent != nullptr && std::exchange(event, call.launchEvent) != nullptr)
      throw Error(ncclInvalidArgument, "A group may have only one launchCompletionEvent for each communicator.");
  }
  return event;
}

// Nothing here involves a peer, so an error leaves every communicator as it was.
void prepare(std::span<Batch> batches, std::vector<Part>& parts) {
  for (Batch& batch : batches) {
    Communicator::Use use(batch.communicator);
    setLogDevice(batch.communicator->device()->info().ordinal);
    use.health().recorder().stamp(batch.calls, batch.communicator->device()->info().backend);
    WorkList& list = use.engine().builder.build(batch.calls);
    if (StreamOrdering* ordering = use.engine().executor->streamOrdering()) ordering->checkStreams(list.streams);
    parts.push_back({std::move(use), list, list.streams, launchEventOf(batch.calls)});
  }
}

void record(std::span<const Batch> batches, std::vector<Part>& parts) {
  for (size_t index = 0; index < parts.size(); ++index) {
    Part& part = parts[index];
    StreamOrdering* const ordering = part.use.communicator()->ranks() > 1 ? part.ordering() : nullptr;
    const StartId graph = ordering != nullptr ? ordering->capturedGraph() : kNoStart;
    if (graph != kNoStart) part.engine().builder.registerForGraph();
    part.batch = part.recorder().record(batches[index].calls, graph);
    part.batch.launchEvent = part.launchEvent;
    part.use.health().wake();
  }
}

// Every rank goes through a phase before any goes through the next, since this thread may be serving both ends.
void makeLinks(std::vector<Part>& parts) {
  const auto phase = [&](auto step) {
    for (Part& part : parts) {
      setLogDevice(part.device().info().ordinal);
      if (!part.needsLinks()) continue;
      part.recorder().notePoll(true);
      step(part, part.engine().links);
      part.recorder().notePoll(false);
    }
  };
  // The peers must be able to see a call that differs from theirs, even if that keeps it from ever having its links.
  phase([](Part& part, LinkTable& /*links*/) {
    if (std::exchange(part.batch.logsStart, false)) part.ordering()->logStart();
  });
  phase([](Part& part, LinkTable& links) {
    for (const Program* program : part.list.unstored) program->requestLinks(links);
    links.offer();
  });
  phase([](Part& part, LinkTable& links) {
    links.accept();
    // Before the acknowledgement, so that no peer's kernel is yet waiting for us while we wait for the device.
    for (Program* program : part.list.unstored) program->store(links, part.device());
    links.acknowledge();
  });
  phase([](Part& part, LinkTable& links) {
    links.confirm();
    part.engine().logConnected(part.list);
  });
}

bool streamIsTaken(const std::vector<Part>& parts, const Part& part) {
  return std::any_of(parts.data(), &part, [&](const Part& earlier) {
    return &earlier.device() == &part.device() && earlier.streams[0] == part.streams[0];
  });
}

void execute(std::vector<Part>& parts) {
  for (Part& part : parts) {
    StreamOrdering* const ordering = part.ordering();
    if (ordering == nullptr) continue;
    ordering->enter(part.streams, streamIsTaken(parts, part));
    for (std::shared_ptr<void>& resource : part.list.graphResources) ordering->keepWithGraph(std::move(resource));
  }
  for (Part& part : parts) part.executor().start(part.list.works, part.batch);
  Backoff backoff;
  for (size_t running = parts.size(); running > 0;) {
    bool stuck = true;
    for (Part& part : parts) {
      if (part.done) continue;
      const Progress progress = part.executor().poll();
      part.done = progress == Progress::done;
      part.done ? part.recorder().noteEnd() : part.recorder().notePoll(progress == Progress::stuck);
      running -= part.done ? 1 : 0;
      stuck &= progress == Progress::stuck;
    }
    stuck ? backoff.wait() : backoff.reset();
  }
  for (Part& part : parts) {
    if (StreamOrdering* ordering = part.ordering()) ordering->leave(part.streams);
  }
}

// A call that was interrupted knows only that. The reason is with the communicator that failed.
Error giveUp(std::vector<Part>& parts, Error error) {
  for (const Part& part : parts) {
    if (part.done) continue;
    part.executor().withdraw();
    error = part.use.communicator()->failure().value_or(error);
  }
  for (const Part& part : parts) {
    if (!part.done) error = part.use.communicator()->giveUpWork(error);
  }
  return error;
}

// From here on the peers see what we do, so a rank that stops half-way cannot go on.
void run(std::vector<Part>& parts) {
  try {
    if (std::ranges::any_of(parts, &Part::needsLinks)) makeLinks(parts);
    execute(parts);
  } catch (...) {
    throw giveUp(parts, currentError());
  }
}

bool goesToBackground(const std::vector<Part>& parts) {
  return std::ranges::any_of(parts, &Part::needsLinks) && std::ranges::all_of(parts, [](const Part& part) {
           return !part.use.communicator()->config().blocking && part.ordering() != nullptr &&
                  part.ordering()->canStartOnAnotherThread(part.streams);
         });
}

}  // namespace

ncclResult_t submit(std::span<Batch> batches, bool mustBlock) {
  const Parts storage;
  std::vector<Part>& parts = storage.list();
  prepare(batches, parts);
  record(batches, parts);
  if (mustBlock || !goesToBackground(parts)) {
    run(parts);
    return ncclSuccess;
  }
  std::vector<CommunicatorPtr> owners;
  owners.reserve(parts.size());
  for (const Part& part : parts) owners.push_back(part.use.communicator());
  runInBackground(
      owners, [shared = std::make_shared<std::vector<Part>>(std::move(parts))] { run(*shared); },
      &Communicator::failWork);
  return ncclInProgress;
}

double simulate(std::span<Batch> batches) {
  const Parts storage;
  prepare(batches, storage.list());
  double micros = 0;
  for (const Part& part : storage.list()) micros = std::max(micros, part.list.modelledMicros);
  return micros;
}

}  // namespace tutti
