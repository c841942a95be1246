// Takes the data calls of a group from the queue to the executors.
#pragma once

#include <span>
#include <vector>

#include "comm/communicator.h"
#include "exec/call.h"

namespace tutti {

// One communicator's share of a group.
struct Batch {
  CommunicatorPtr communicator;
  std::vector<Call> calls;
};

// On the host this returns when the results are ready, and on a GPU when the kernels are on their streams. If
// non-blocking communicators would have to wait for new links, it goes on in the background and gives ncclInProgress.
ncclResult_t submit(std::span<Batch> batches, bool mustBlock);

// The modelled time, in microseconds. Nothing runs.
double simulate(std::span<Batch> batches);

}  // namespace tutti
