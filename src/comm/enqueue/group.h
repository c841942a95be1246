// This thread's group: the calls between ncclGroupStart and ncclGroupEnd. A call outside one is a group of its own.
#pragma once

#include "comm/async_job.h"
#include "exec/call.h"

namespace tutti {

void beginGroup();
ncclResult_t endGroup();

// Ends a group and runs nothing. Gives the modelled microseconds if it was the outermost.
std::optional<double> simulateGroup();

ncclResult_t issue(CommunicatorPtr communicator, const Call& call);
ncclResult_t issue(AsyncJob job);

// A call has failed. If a group is open, its end will repeat the error and discard the rest.
void failGroup(const Error& error);

}  // namespace tutti
