// Where a rank runs, and so which transport can join it to another.
#pragma once

#include <cstdint>
#include <string>

#include "base/settings/settings.h"
#include "device/device.h"

namespace tutti {

struct PeerInfo {
  std::string hostName;
  std::string hostId;
  uint64_t pidNamespace = 0;
  int pid = 0;
  DeviceInfo device;
  bool p2pDisabled = false;
  bool shmDisabled = false;

  static PeerInfo here(const Device& device, const Settings& settings);

  // A segment is opened by the id of the process that made it.
  bool allowsShm(const PeerInfo& other) const {
    return !shmDisabled && !other.shmDisabled && pidNamespace == other.pidNamespace;
  }
  bool sharesProcess(const PeerInfo& other) const {
    return hostId == other.hostId && pidNamespace == other.pidNamespace && pid == other.pid;
  }
  bool sharesGpu(const PeerInfo& other) const {
    return device.backend == Backend::cuda && device.uuid == other.device.uuid;
  }
};

enum class Transport {
  p2pDirect,  // The peer's own memory, by a pointer within one process.
  p2pIpc,     // The peer's GPU memory, mapped by CUDA IPC.
  shm,        // Host memory that both map.
  network,    // A proxy at each end.
};

// The first of the above that can join two ranks of one node. `withinP2pLevel` is the topology's verdict on their path.
Transport transportInNode(const PeerInfo& a, const PeerInfo& b, bool withinP2pLevel);

}  // namespace tutti
