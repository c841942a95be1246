#include "comm/async_job.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "base/process.h"
#include "base/settings/findings.h"

namespace tutti {
namespace {

using Queue = std::vector<AsyncJob>;

std::vector<Queue> queuesByOwner(const std::vector<AsyncJob>& jobs) {
  std::vector<Queue> queues;
  for (const AsyncJob& job : jobs) {
    const auto known = std::ranges::find_if(queues, [&](const Queue& queue) { return queue[0].owner == job.owner; });
    (known == queues.end() ? queues.emplace_back() : *known).push_back(job);
  }
  return queues;
}

void runQueue(const Queue& queue) {
  const Communicator::Use use(queue[0].owner);
  for (const AsyncJob& job : queue) job.run();
}

void beginThreadFor(const Communicator& owner) {
  beginLibraryThread("tutti-job");
  setLogDevice(owner.device()->info().ordinal);
  owner.device()->adoptThread();
}

// Runs each queue on its own thread, the first on the calling one. The first failure undoes every job, so that no rank
// is left waiting for the one that failed.
void runAndWait(const std::vector<Queue>& queues) {
  std::once_flag failed;
  std::optional<Error> failure;
  const auto attempt = [&](const Queue& queue, bool onNewThread) {
    try {
      if (onNewThread) beginThreadFor(*queue[0].owner);
      runQueue(queue);
    } catch (...) {
      std::call_once(failed, [&] {
        failure = currentError();
        for (const Queue& each : queues) {
          for (const AsyncJob& job : each) job.undo();
        }
      });
    }
  };
  {
    std::vector<std::jthread> threads;
    for (size_t index = 1; index < queues.size(); ++index)
      threads.emplace_back(attempt, std::cref(queues[index]), true);
    attempt(queues[0], false);
  }
  if (failure) throw Error(*failure);
}

}  // namespace

JobWaits::JobWaits(CommunicatorPtr communicator, Occasion occasion)
    : communicator_(std::move(communicator)),
      occasion_(occasion),
      cancellation_(std::make_shared<Cancellation>(communicator_->tokenForJob(occasion != Occasion::shrink))) {}

// A shrink is how ranks recover, so it takes no notice of a failure or a revoke, unless that is of this rank itself.
GatherLimit JobWaits::limit(const Communicator::Use& use) const {
  const bool blamesRevoked = occasion_ != Occasion::shrink && !communicator_->isRevoked();
  return {stop(),
          [&health = use.health(), blamesRevoked](const std::vector<int>& among) {
            return health.findDeparted(among, blamesRevoked);
          },
          [this] { return communicator_->explainStop(); }};
}

AsyncJob JobWaits::job(std::function<void()> run) const {
  return {communicator_, std::move(run), [undone = cancellation_] { undone->source.request_stop(); }};
}

ncclResult_t runJobs(const std::vector<AsyncJob>& jobs, const std::vector<CommunicatorPtr>& mustBlock) {
  ncclResult_t result = ncclSuccess;
  std::vector<Queue> blocking;
  for (const Queue& queue : queuesByOwner(jobs)) {
    if (queue[0].owner->config().blocking || std::ranges::count(mustBlock, queue[0].owner) != 0) {
      blocking.push_back(queue);
    } else {
      runInBackground(
          {queue[0].owner}, [queue] { runQueue(queue); }, &Communicator::fail);
      result = ncclInProgress;
    }
  }
  if (!blocking.empty()) runAndWait(blocking);
  return result;
}

void runInBackground(const std::vector<CommunicatorPtr>& owners, std::function<void()> task,
                     void (Communicator::*fail)(const Error&)) {
  const auto finish = [owners, fail](const std::optional<Error>& failure) {
    for (const CommunicatorPtr& owner : owners) {
      if (failure) (*owner.*fail)(*failure);
      owner->endBackgroundTask();
    }
  };
  const auto body = [owners, finish](std::function<void()> work) {
    std::optional<Error> failure;
    try {
      beginThreadFor(*owners[0]);
      work();
    } catch (...) {
      failure = withOrigins(currentError(), owners[0]->settings());
      if (!owners[0]->isAborted()) logWarning(failure->what(), failure->where());
    }
    work = nullptr;  // Release what the task has captured, such as a Use, before the owners stop being busy.
    finish(failure);
  };
  for (const CommunicatorPtr& owner : owners) owner->beginBackgroundTask();
  try {
    // The thread can be detached: it holds pointers to its owners, and an abort waits for it through the task's Use.
    std::thread(body, std::move(task)).detach();
  } catch (...) {
    finish(currentError());
    throw;
  }
}

}  // namespace tutti
