// The *scene*: the state of the libibverbs test double that a test may set and inspect.
#pragma once

#include <arpa/inet.h>
#include <infiniband/verbs.h>

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace verbs_double {

inline ibv_gid_entry gidEntry(uint32_t index, const std::string& address, ibv_gid_type type) {
  ibv_gid_entry entry{.gid_index = index, .gid_type = type};
  inet_pton(AF_INET6, address.c_str(), entry.gid.raw);
  return entry;
}

struct Port {
  // The table of the Soft-RoCE guest's ports.
  static Port roce(int host) {
    return {.gids = {gidEntry(0, "fe80::" + std::to_string(host), IBV_GID_TYPE_ROCE_V2),
                     gidEntry(1, "::ffff:10.77.0." + std::to_string(host), IBV_GID_TYPE_ROCE_V2)}};
  }
  static Port infiniband(uint16_t lid) {
    return {.gids = {gidEntry(0, "fe80::" + std::to_string(lid), IBV_GID_TYPE_IB)}, .lid = lid};
  }

  std::vector<ibv_gid_entry> gids;
  uint16_t lid = 0;  // 0 on RoCE.
  ibv_port_state state = IBV_PORT_ACTIVE;
  ibv_mtu mtu = IBV_MTU_4096;
  uint8_t flags = 0;
};

struct Hca {
  std::string name;
  std::vector<Port> ports;
  bool takesGpuMemory = true;
  ibv_ece ece{};  // With no options it has no ECE. With no vendor, it refuses even the query.
};

struct Scene {
  // Change the number of HCAs or ports only while none is open. A change of a port's state raises an event.
  std::vector<Hca> hcas = {{"double1", {Port::roce(1)}}, {"double11", {Port::roce(2)}}};

  bool paused = false;              // The NIC does nothing.
  bool limitsLockedMemory = false;  // A registration larger than RLIMIT_MEMLOCK fails.
  bool hasPeermem = true;
  bool hasDmaBuf = true;
  // A write to GPU memory completes at once, but lands only when GPU memory is next read through that HCA.
  // At the start of a process this is set if NCCL_NET_FORCE_FLUSH=1 is.
  bool holdsGpuWrites = false;
  int lookupsToFail = 0;  // So many steps to ready-to-receive on RoCE time out first.
  // Raised once, on the HCA of that queue pair and, if the type concerns a queue, for that pair's.
  std::vector<std::pair<uint32_t, ibv_event_type>> eventsToRaise;
  std::span<std::byte> pretendGpu;  // Host memory to treat as GPU memory.

  // What has been asked of the double.
  std::map<const void*, int> registrations;  // By address, those in force.
  std::map<const void*, unsigned> access;    // By address, the flags of the latest.
  int sendsDelivered = 0;
  int openDevices = 0;
  int writesPosted = 0;  // With immediate.
  std::vector<uint32_t> plainWriteSizes;
  std::map<uint32_t, uint32_t> eceOptions;  // By queue pair, those in force.
  int reads = 0;
  size_t bytesFromGpu = 0;
  size_t bytesToGpu = 0;
  std::map<uint32_t, std::vector<uint32_t>> writeSizes;  // By queue pair, the first few.
};

// Calls `edit` while the NIC stands still.
extern "C" void editVerbsScene(const std::function<void(Scene&)>& edit);

}  // namespace verbs_double
