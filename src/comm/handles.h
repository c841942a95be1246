// The table from the ncclComm_t values that users hold to communicators. A handle is a number that is never reused, and
// not an address. So a stale or foreign handle gives an error, even when one thread aborts a communicator just as
// another is about to use it.
#pragma once

#include <nccl.h>

#include <memory>
#include <vector>

namespace tutti {

// The table only holds the pointers, and never looks inside a communicator.
class Communicator;
using CommunicatorPtr = std::shared_ptr<Communicator>;

ncclComm_t newHandle();
// Makes findCommunicator() succeed in this process, until forgetHandle().
void publishHandle(ncclComm_t handle, CommunicatorPtr communicator);
void forgetHandle(ncclComm_t handle);

// Throws if the handle is not live, or was inherited from a parent process by fork.
CommunicatorPtr findCommunicator(ncclComm_t handle);
std::vector<CommunicatorPtr> liveCommunicators();

}  // namespace tutti
