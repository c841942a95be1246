// Collects the calling thread's calls between ncclGroupStart and ncclGroupEnd. A call outside a group is a group of
// one.
#pragma once

#include "comm/async_job.h"
#include "exec/call.h"

namespace tutti {

void beginGroup();
ncclResult_t endGroup();

// Ends a group without running it. For the outermost level, returns the cost model's time in microseconds.
std::optional<double> simulateGroup();

// These add a data call or a job to the open group, or run it at once if none is open.
ncclResult_t issue(CommunicatorPtr communicator, const Call& call);
ncclResult_t issue(AsyncJob job);

// Destroys the communicator: at once, or at the end of the open group if that has calls or jobs of it.
void destroyInOrder(CommunicatorPtr communicator);

// Notes that a call has failed. If a group is open, ncclGroupEnd will repeat the error and discard the group's other
// calls.
void failGroup(const Error& error);

}  // namespace tutti
