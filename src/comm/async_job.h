// Slow operations on communicators, such as init, and the threads that let several of them wait at once.
#pragma once

#include <functional>
#include <vector>

#include "comm/communicator.h"

namespace tutti {

struct AsyncJob {
  CommunicatorPtr owner;  // Its config says whether the caller waits, and its state reports the outcome if not.
  std::function<void()> run;
  // Takes back what the call did before the job ran. It also makes a running job give up.
  std::function<void()> undo;
};

// Jobs of one owner run in order, and those of different owners at the same time, since they may wait for each other.
// Returns ncclInProgress if some go on in the background.
ncclResult_t runJobs(const std::vector<AsyncJob>& jobs);

// The owners are ncclInProgress until `task` ends, and are told through `fail` if it throws.
void runInBackground(const std::vector<CommunicatorPtr>& owners, std::function<void()> task,
                     void (Communicator::*fail)(const Error&));

}  // namespace tutti
