// The ncclComm_t values that users hold. They are numbers that are never reused, and not addresses, so a stale or
// foreign handle gives an error, even when one thread aborts a communicator just as another is about to use it.
#pragma once

#include <nccl.h>

#include <memory>

namespace tutti {

// The table only holds the pointers, and never looks inside a communicator.
class Communicator;
using CommunicatorPtr = std::shared_ptr<Communicator>;

ncclComm_t newHandle();
// Makes findCommunicator() succeed in this process, until forgetHandle().
void publishHandle(ncclComm_t handle, CommunicatorPtr communicator);
void forgetHandle(ncclComm_t handle);

// Throws if there is none.
CommunicatorPtr findCommunicator(ncclComm_t handle);

}  // namespace tutti
