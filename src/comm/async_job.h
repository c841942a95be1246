// An *async job* is an operation that may wait for other ranks: init, split, shrink, grow, suspend, resume or
// finalize. This file runs the jobs of a group on threads, so that several can wait at once and a non-blocking
// communicator can return at once.
#pragma once

#include <functional>
#include <vector>

#include "comm/communicator.h"

namespace tutti {

struct AsyncJob {
  // If this communicator is non-blocking, the job runs in the background and reports through its async error.
  CommunicatorPtr owner;
  std::function<void()> run;
  // Reverts what the API call did in preparing the job, and makes the job give up if it is running.
  std::function<void()> undo;
};

// The limits of a job that waits for the other ranks of a live communicator.
class JobWaits {
 public:
  JobWaits(CommunicatorPtr communicator, Occasion occasion);

  std::stop_token stop() const { return cancellation_->source.get_token(); }
  GatherLimit limit(const Communicator::Use& use) const;
  // Undoing the job ends its waits.
  AsyncJob job(std::function<void()> run) const;

 private:
  struct Cancellation {
    explicit Cancellation(const std::stop_token& cause) : onCause(cause, [this] { source.request_stop(); }) {}

    std::stop_source source;
    std::stop_callback<std::function<void()>> onCause;
  };

  CommunicatorPtr communicator_;
  Occasion occasion_;
  std::shared_ptr<Cancellation> cancellation_;
};

// Jobs of one owner run in order, and those of different owners at the same time, since they may wait for each other.
// Returns ncclInProgress if some go on in the background, which those of the owners in `mustBlock` never do.
ncclResult_t runJobs(const std::vector<AsyncJob>& jobs, const std::vector<CommunicatorPtr>& mustBlock = {});

// Runs `task` on a new thread. The owners are busy until it ends, and if it throws, `fail` is called on each of them.
void runInBackground(const std::vector<CommunicatorPtr>& owners, std::function<void()> task,
                     void (Communicator::*fail)(const Error&));

}  // namespace tutti
