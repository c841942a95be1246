// The buffers of ncclMemAlloc, and the checks of NCCL_CHECK_POINTERS.
#pragma once

#include "comm/communicator.h"
#include "exec/call.h"

namespace tutti {

// Allocates on the current device of the back end that the environment selects.
void* allocateUserMemory(size_t bytes);
void freeUserMemory(void* buffer);
bool isUserMemory(const void* buffer);

// Throws if a buffer is of the wrong kind or too short, or if the two overlap in other than the in-place way.
void checkBuffers(const Communicator& communicator, const Call& call);

}  // namespace tutti
