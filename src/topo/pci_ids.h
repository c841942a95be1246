// Guesses what a device is from its PCI class, vendor and device ids, for topology files that say nothing more.
#pragma once

#include "topo/node.h"

namespace tutti::topo {

// A display controller of a vendor other than NVIDIA, such as a BMC's, does not count as a GPU.
bool looksLikeGpu(const PciDevice& device);
bool looksLikeNic(const PciDevice& device);
bool looksLikeRdma(const PciDevice& adapter, const Nic& port);

// These describe the device `node.pci[pci]` as a GPU, or as a NIC with one port that is as fast as its PCIe link.
Gpu guessGpu(const Node& node, int pci);
Nic guessNic(const Node& node, int pci);

// Returns whether two switches are really one chip. A Broadcom PEX switch appears as two levels of switches.
bool areOneSwitch(const PciDevice& upper, const PciDevice& lower);

}  // namespace tutti::topo
