// Describes where a rank runs: its host, its process and its device. That decides which transport can join two ranks.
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
  std::string credentials;

  static PeerInfo here(const Device& device, const Settings& settings);

  // A peer opens an SHM segment through /proc/PID/fd, so both must have one PID namespace and the same credentials.
  bool allowsShm(const PeerInfo& other) const {
    return !shmDisabled && !other.shmDisabled && pidNamespace == other.pidNamespace && credentials == other.credentials;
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

// Returns the first Transport that can join two ranks of one node. `withinP2pLevel` says whether the path between their
// GPUs is near enough for NCCL_P2P_LEVEL.
Transport transportInNode(const PeerInfo& a, const PeerInfo& b, bool withinP2pLevel);

}  // namespace tutti
