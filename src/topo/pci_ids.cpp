#include "topo/pci_ids.h"

#include <array>
#include <cmath>

namespace tutti::topo {
namespace {

constexpr uint32_t kNvidia = 0x10de;
constexpr uint32_t kMellanox = 0x15b3;
constexpr uint32_t kBroadcom = 0x1000;

bool isInfiniBand(const PciDevice& device) {
  return device.classCode >> 8 == 0x0207 || device.classCode >> 8 == 0x0c06;
}

// Returns the compute capability for an NVIDIA device id, or 0. NVIDIA gives each chip a block of consecutive ids.
int smOf(uint32_t device) {
  struct Block {
    uint32_t first;
    uint32_t last;
    int sm;
  };
  constexpr auto kBlocks = std::to_array<Block>({{0x15f0, 0x15ff, 60},
                                                 {0x1d80, 0x1dff, 70},
                                                 {0x1e00, 0x1fff, 75},
                                                 {0x2080, 0x20ff, 80},
                                                 {0x2200, 0x22ff, 86},
                                                 {0x2300, 0x237f, 90},
                                                 {0x2400, 0x25ff, 86},
                                                 {0x2680, 0x28ff, 89},
                                                 {0x2900, 0x29ff, 100}});
  for (const Block& block : kBlocks) {
    if (block.first <= device && device <= block.last) return block.sm;
  }
  return 0;
}

}  // namespace

bool looksLikeGpu(const PciDevice& device) {
  if (device.classCode == 0) return device.vendor == kNvidia && smOf(device.device) != 0;
  const bool vendorUnstated = device.vendor == 0 || device.vendor == 0xffff;
  return device.classCode >> 16 == 0x03 && (device.vendor == kNvidia || vendorUnstated);
}

bool looksLikeNic(const PciDevice& device) {
  if (device.classCode == 0) return device.vendor == kMellanox;
  return device.classCode >> 16 == 0x02 || isInfiniBand(device);
}

bool looksLikeRdma(const PciDevice& adapter, const Nic& port) {
  return isInfiniBand(adapter) || adapter.vendor == kMellanox || port.gdr == true || port.name.starts_with("mlx");
}

Gpu guessGpu(const Node& node, int pci) { return {.pci = pci, .sm = smOf(node.pci[pci].device), .guessed = true}; }

Nic guessNic(const Node& node, int pci) {
  const PciDevice& adapter = node.pci[pci];
  return {.pci = pci,
          .name = formatBusId(adapter.busId),
          .speed = static_cast<int>(std::lround(adapter.uplink.bandwidth() * 8000)),
          .rdma = isInfiniBand(adapter),
          .guessed = true};
}

bool areOneSwitch(const PciDevice& upper, const PciDevice& lower) {
  const bool isPex = upper.vendor == kBroadcom && (upper.device == 0xc010 || upper.device == 0xc030);
  return isPex && lower.vendor == upper.vendor && lower.device == upper.device;
}

}  // namespace tutti::topo
