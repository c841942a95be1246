// The model of one machine: NUMA nodes, a PCIe tree under each, and the GPUs and network ports on its leaves.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::topo {

// In place of an index or a number that is absent.
inline constexpr int kNone = -1;

// A PCI address as domain << 20 | bus << 12 | device << 4 | function, like DeviceInfo::busId.
using BusId = int64_t;

std::optional<BusId> parseBusId(std::string_view text);
std::string formatBusId(BusId id);

// The set bits of comma-separated 32-bit hexadecimal words, highest word first, as Linux, NCCL and hwloc write them.
std::optional<std::vector<int>> parseMask(std::string_view text);
std::string formatMask(const std::vector<int>& bits);

// A NUMA node. Here and below, zero or empty means unknown.
struct Cpu {
  int numa = kNone;
  std::vector<int> cores;
  std::string arch;
  std::string vendor;
  int family = 0;
  int model = 0;

  bool isIntel() const { return vendor.starts_with("GenuineIntel"); }
  bool isAmd() const { return vendor.starts_with("AuthenticAMD") || vendor.starts_with("HygonGenuine"); }
};

inline constexpr uint32_t kBridgeClass = 0x060400;
inline constexpr uint32_t kGpuClass = 0x030200;
inline constexpr uint32_t kEthernetClass = 0x020000;
inline constexpr uint32_t kNvSwitchClass = 0x068000;
inline constexpr uint32_t kCpuLinkClass = 0x068001;

struct PcieLink {
  double gigatransfers = 0;
  int width = 0;

  // GB/s in one direction. What is unknown counts as 8 GT/s and 16 lanes.
  double bandwidth() const;
};

// The GT/s in a text such as "16.0 GT/s PCIe", or 0.
double parseLinkSpeed(const std::string& text);

// A whole switch, or a leaf.
struct PciDevice {
  BusId busId = 0;
  int cpu = 0;         // Into Node::cpus.
  int parent = kNone;  // The switch above, which comes earlier in Node::pci.
  uint32_t classCode = 0;
  uint32_t vendor = 0;
  uint32_t device = 0;
  uint32_t subsystemVendor = 0;
  uint32_t subsystemDevice = 0;
  PcieLink uplink;
};

// Some NVLinks with one far end.
struct NvLinks {
  enum class End { gpu, nvSwitch, cpu };

  End end = End::gpu;
  BusId target = 0;
  int count = 0;
};

struct Gpu {
  int pci = 0;
  int dev = kNone;  // NVML's index, by which graph files name it.
  int sm = 0;
  int rank = kNone;
  std::optional<bool> gdr;
  std::vector<NvLinks> nvlinks;
  int c2cLinks = 0;
  int c2cSpeed = 0;      // MB/s of each.
  bool guessed = false;  // Known only by its PCI ids.
  bool hidden = false;   // From this process, by CUDA_VISIBLE_DEVICES.
};

// One network port.
struct Nic {
  int pci = kNone;
  int cpu = kNone;  // Where a virtual interface hangs. With neither, it is equally near every NUMA node.
  std::string name;
  int dev = kNone;
  int port = 0;
  int speed = 0;  // Mb/s.
  double latency = 0;
  uint64_t guid = 0;
  int maxConnections = 0;
  std::optional<bool> gdr;
  bool rdma = false;
  bool guessed = false;  // Its speed is taken to be that of its PCIe link.
  bool idle = false;     // Down, or Ethernet beside RDMA ports: a job would not choose it.

  // GB/s in one direction. An unknown speed counts as 10 Gb/s.
  double bandwidth() const { return (speed > 0 ? speed : 10000) / 8000.0; }
};

// The channel search keeps a set of GPUs in one word.
inline constexpr size_t kMaxGpus = 64;

struct Node {
  std::vector<Cpu> cpus;
  std::vector<PciDevice> pci;
  std::vector<Gpu> gpus;
  std::vector<Nic> nics;

  BusId busIdOf(const Gpu& gpu) const { return pci[gpu.pci].busId; }
  int cpuOf(const Gpu& gpu) const { return pci[gpu.pci].cpu; }
  int cpuOf(const Nic& nic) const { return nic.pci == kNone ? nic.cpu : pci[nic.pci].cpu; }

  // Indexes, or kNone.
  int findPci(BusId id) const;
  int findGpu(BusId id) const;
  int findCpu(int numa) const;

  int add(const PciDevice& device);

  // Puts GPUs and NICs in the order of their `dev`, and gives one to those that have none, in bus order.
  void numberDevices();

  // Marks Ethernet ports idle if there is a working RDMA port.
  void preferRdma();

  // Drops the PCI devices that lead to no GPU and no NIC.
  void dropUnusedBranches();
};

// Returns the node without the GPUs that are hidden and the NICs that are idle.
Node usablePart(Node node);

// Returns a NIC's name, followed by its port number if the node has several ports of that name.
std::string labelOf(const Node& node, const Nic& nic);

}  // namespace tutti::topo
