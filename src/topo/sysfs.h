// Reads the network ports and the speeds of PCIe links from Linux's sysfs.
#pragma once

#include <charconv>
#include <filesystem>
#include <optional>
#include <set>
#include <vector>

#include "topo/node.h"

namespace tutti::topo {

// These return the trimmed text of a sysfs attribute, and the names in a folder. Each is empty if it cannot be read.
std::string readText(const std::filesystem::path& path);
std::set<std::string> namesIn(const std::filesystem::path& folder);

// Returns the number at the start of a text such as "4: ACTIVE" or "2.5 Gb/sec", or else `fallback`.
template <class Number>
Number leadingNumber(const std::string& text, Number fallback = 0) {
  std::from_chars(text.data(), text.data() + text.size(), fallback);
  return fallback;
}

struct SystemPort {
  Nic nic;                     // Its `pci` and `cpu` are not set.
  std::optional<BusId> busId;  // Of its PCI function. A virtual interface has none.
  int numa = kNone;
};

// Finds the PCI function and the NUMA node of a device's folder. The function may be several levels above the device,
// as it is with virtio.
SystemPort locateDevice(const std::filesystem::path& folder);

// A view of the sysfs that is mounted at `root`. Many containers lack some of its files, and those values stay unknown.
class Sysfs {
 public:
  explicit Sysfs(std::filesystem::path root) : root_(std::move(root)) {}

  // Returns every RDMA port, and then every interface that has a device behind it, each in order of name.
  std::vector<SystemPort> ports() const;

  // Describes an interface by name. It may be a virtual one, such as a bond or the loopback.
  SystemPort interface(const std::string& name) const;

  // Returns the highest speed and width that both ends of the device's link support. The current speed is not used,
  // because an idle GPU slows its link to save power.
  PcieLink uplinkOf(BusId device) const;

 private:
  std::filesystem::path root_;
};

}  // namespace tutti::topo
