// The jobs of ncclCommSuspend and ncclCommResume. A suspended communicator has given back the pages of its links, but
// keeps their addresses and what they held of value. So its programs, and the graphs that name them, stay valid.
#pragma once

#include "comm/async_job.h"

namespace tutti {

AsyncJob suspendJob(const CommunicatorPtr& communicator);
AsyncJob resumeJob(const CommunicatorPtr& communicator);

}  // namespace tutti
