// Memory that one rank makes and one peer maps. This is all that P2P and SHM have to provide.
#pragma once

#include <string>

#include "device/device.h"
#include "device/placement.h"

namespace tutti {

struct Segment {
  Memory memory;            // Zeroed.
  std::string connectInfo;  // What the peer needs to map it.
  // What must last until the peer has done so.
  std::shared_ptr<void> offer;
};

// Within one process: any memory, by pointer. Both ranks then own it, so either may end first.
Segment shareInProcess(Memory memory);
Memory openInProcess(const std::string& connectInfo);

// Between processes: GPU memory, by CUDA IPC.
Segment makeIpcSegment(const Device& device, size_t bytes);

// Between processes: host memory. It has no name in any file system, so nothing is left behind after a kill, and the
// size of /dev/shm does not limit it.
Segment makeShmSegment(const Device& device, const Placement& placement, size_t bytes);
Memory openShmSegment(const Device& device, const std::string& connectInfo, size_t bytes);

}  // namespace tutti
