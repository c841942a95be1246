// A *segment* is memory that one rank allocates and one peer maps. The P2P and SHM transports differ only in how they
// make and open segments. The owner sends the peer the segment's *connect info* over the control plane.
#pragma once

#include <string>

#include "device/device.h"
#include "device/placement.h"

namespace tutti {

struct Segment {
  Memory memory;            // Zeroed.
  std::string connectInfo;  // What the peer needs to map it.
  // Keeps the connect info valid. The owner may drop it once the peer has mapped the segment.
  std::shared_ptr<void> offer;
};

// Within one process, any memory is shared by pointer. Both ranks then own it, so either may end first.
Segment shareInProcess(Memory memory);
Memory openInProcess(const std::string& connectInfo);

// Between processes, GPU memory is shared by CUDA IPC.
Segment makeIpcSegment(const Device& device, size_t bytes);

// Between processes, host memory is shared as an anonymous file. That has no name in any file system, so nothing is
// left behind after a kill, and the size of /dev/shm does not limit it.
Segment makeShmSegment(const Device& device, const Placement& placement, size_t bytes);
Memory openShmSegment(const Device& device, const std::string& connectInfo, size_t bytes);

}  // namespace tutti
