// The model of one machine: NUMA nodes, a PCIe tree under each, and the GPUs and network ports on its leaves.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::topo {

// Stands for an index or a number that is absent.
inline constexpr int kNone = -1;

// A PCI address as domain << 20 | bus << 12 | device << 4 | function, like DeviceInfo::busId.
using BusId = int64_t;

std::optional<BusId> parseBusId(std::string_view text);
std::string formatBusId(BusId id);

// A mask of CPUs or NUMA nodes, as Linux, NCCL and hwloc write it: 32-bit hexadecimal words separated by commas, with
// the highest word first. These convert between that text and the positions of the set bits.
std::optional<std::vector<int>> parseMask(std::string_view text);
std::string formatMask(const std::vector<int>& bits);

// A NUMA node, which NCCL's files call a <cpu>. In all the types of this file, zero or empty means unknown.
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

  // Returns GB/s in one direction. An unknown speed counts as 8 GT/s, and an unknown width as 16 lanes.
  double bandwidth() const;
};

// Returns the GT/s in a text such as "16.0 GT/s PCIe", or 0 if it is not the speed of a PCIe generation.
double parseLinkSpeed(const std::string& text);

// A vertex of the PCIe tree: a switch with all of its ports, or an endpoint such as a GPU.
struct PciDevice {
  BusId busId = 0;
  int cpu = 0;         // An index into Node::cpus.
  int parent = kNone;  // The switch above, which comes earlier in Node::pci.
  uint32_t classCode = 0;
  uint32_t vendor = 0;
  uint32_t device = 0;
  uint32_t subsystemVendor = 0;
  uint32_t subsystemDevice = 0;
  PcieLink uplink;
};

// The `count` NVLinks that lead from a GPU to the same device.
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
  int c2cSpeed = 0;      // MB/s of each C2C link to the CPU.
  bool guessed = false;  // The GPU is known only by its PCI ids.
  bool hidden = false;   // CUDA_VISIBLE_DEVICES hides it from this process.
};

// One network port.
struct Nic {
  int pci = kNone;
  // The NUMA node of a virtual interface, which has no `pci`. With neither, it is equally near every NUMA node.
  int cpu = kNone;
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
  // A job would not use this port, because it is down, or is an Ethernet port on a node with working RDMA ports.
  bool idle = false;

  // GB/s in one direction. An unknown speed counts as 10 Gb/s.
  double bandwidth() const { return (speed > 0 ? speed : 10000) / 8000.0; }
};

// The limit comes from the channel search, which keeps a set of GPUs as the bits of a 64-bit word.
inline constexpr size_t kMaxGpus = 64;

struct Node {
  std::vector<Cpu> cpus;
  std::vector<PciDevice> pci;
  std::vector<Gpu> gpus;
  std::vector<Nic> nics;

  BusId busIdOf(const Gpu& gpu) const { return pci[gpu.pci].busId; }
  int cpuOf(const Gpu& gpu) const { return pci[gpu.pci].cpu; }
  int cpuOf(const Nic& nic) const { return nic.pci == kNone ? nic.cpu : pci[nic.pci].cpu; }

  // Each of these returns an index into its vector, or kNone.
  int findPci(BusId id) const;
  int findGpu(BusId id) const;
  int findCpu(int numa) const;

  int add(const PciDevice& device);

  // Sorts the GPUs and the NICs by `dev`. Those that have no `dev` are given the next numbers, in the order of their
  // bus ids.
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
