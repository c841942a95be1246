#include "comm/enqueue/group.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/per_thread.h"
#include "comm/enqueue/submission.h"

namespace tutti {
namespace {

// Its lists keep their memory from one group to the next, so that a repeated call allocates nothing.
struct Group {
  int depth = 0;
  std::vector<Batch> store;  // The first batchCount are in use.
  size_t batchCount = 0;
  std::vector<AsyncJob> jobs;
  std::vector<CommunicatorPtr> doomed;  // To be destroyed after the rest, even if that fails.
  std::optional<Error> error;

  std::span<Batch> batches() { return {store.data(), batchCount}; }

  Batch& batchOf(CommunicatorPtr communicator) {
    const auto known = std::ranges::find(batches(), communicator, &Batch::communicator);
    if (known != batches().end()) return *known;
    if (batchCount == store.size()) store.emplace_back();
    store[batchCount].communicator = std::move(communicator);
    return store[batchCount++];
  }

  void discardJobs() const {
    for (const AsyncJob& job : jobs) job.undo();
  }

  // Throws the first error, once all are destroyed.
  void destroyDoomed() {
    std::optional<Error> first;
    for (const CommunicatorPtr& communicator : std::exchange(doomed, {})) {
      try {
        communicator->destroy();
      } catch (const Error& failure) {
        if (!first) first = failure;
      }
    }
    if (first) throw Error(*first);
  }

  void clear() {
    try {
      if (!doomed.empty()) destroyDoomed();
    } catch (...) {
      logWarning(currentError().what());  // The group has ended with an earlier error.
    }
    for (Batch& batch : batches()) {
      batch.communicator.reset();
      batch.calls.clear();
    }
    batchCount = 0;
    jobs.clear();
    error.reset();
  }
};

// Empties the group at the end of a scope, also when an exception ends it.
class ClearOnExit {
 public:
  explicit ClearOnExit(Group& group) : group_(group) {}
  ClearOnExit(const ClearOnExit&) = delete;
  ~ClearOnExit() { group_.clear(); }

 private:
  Group& group_;
};

// Closes one level of nesting, and says whether it was the outermost. If so, it throws the error of a call that failed.
bool leaveLevel(Group& group) {
  if (group.depth == 0) throw Error(ncclInvalidUsage, "No group is open on this thread: there was no ncclGroupStart.");
  if (--group.depth > 0) return false;
  if (!group.error) return true;
  const ClearOnExit clearOnExit(group);
  group.discardJobs();
  throw Error(group.error->code(),
              fmt::format("The group was discarded, because a call in it failed. {}", group.error->what()));
}

ncclResult_t run(Group& group) {
  const ClearOnExit clearOnExit(group);
  ncclResult_t result = ncclSuccess;
  try {
    // If the group also has jobs, the calls may not go to the background, because a job such as finalize must find them
    // already issued.
    if (group.batchCount > 0) result = submit(group.batches(), !group.jobs.empty() || !group.doomed.empty());
  } catch (...) {
    group.discardJobs();
    throw;
  }
  if (!group.jobs.empty() && runJobs(group.jobs, group.doomed) == ncclInProgress) result = ncclInProgress;
  if (!group.doomed.empty()) group.destroyDoomed();
  return result;
}

}  // namespace

void beginGroup() { ++perThread<Group>().depth; }

ncclResult_t endGroup() {
  auto& group = perThread<Group>();
  return leaveLevel(group) ? run(group) : ncclSuccess;
}

std::optional<double> simulateGroup() {
  auto& group = perThread<Group>();
  if (!leaveLevel(group)) return std::nullopt;
  const ClearOnExit clearOnExit(group);
  group.discardJobs();
  return simulate(group.batches());
}

ncclResult_t issue(CommunicatorPtr communicator, const Call& call) {
  auto& group = perThread<Group>();
  group.batchOf(std::move(communicator)).calls.push_back(call);
  return group.depth > 0 ? ncclSuccess : run(group);
}

ncclResult_t issue(AsyncJob job) {
  auto& group = perThread<Group>();
  group.jobs.push_back(std::move(job));
  return group.depth > 0 ? ncclSuccess : run(group);
}

void destroyInOrder(CommunicatorPtr communicator) {
  auto& group = perThread<Group>();
  const bool hasCalls = std::ranges::count(group.batches(), communicator, &Batch::communicator) != 0;
  const bool hasJobs = std::ranges::count(group.jobs, communicator, &AsyncJob::owner) != 0;
  // One whose init is in this group does not exist yet, and destroy() says so.
  if (!communicator->isInitialised() || !(hasCalls || hasJobs)) return communicator->destroy();
  if (std::ranges::count(group.doomed, communicator) != 0)
    throw Error(ncclInvalidArgument, "comm has already been destroyed in this group.");
  group.doomed.push_back(std::move(communicator));
}

void failGroup(const Error& error) {
  auto& group = perThread<Group>();
  if (group.depth > 0 && !group.error) group.error = error;
}

}  // namespace tutti
