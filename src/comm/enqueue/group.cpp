#include "comm/enqueue/group.h"

#include <algorithm>
#include <utility>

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

  void clear() {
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
    if (group.batchCount > 0) result = submit(group.batches(), !group.jobs.empty());
  } catch (...) {
    group.discardJobs();
    throw;
  }
  return !group.jobs.empty() && runJobs(group.jobs) == ncclInProgress ? ncclInProgress : result;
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

void failGroup(const Error& error) {
  auto& group = perThread<Group>();
  if (group.depth > 0 && !group.error) group.error = error;
}

}  // namespace tutti
