// Follows PCIe from each GPU and RDMA card up to the CPU, for degraded links, ACS and the IOMMU.
#include <fmt/format.h>
#include <linux/pci_regs.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/text.h"
#include "tutti/doctor/examine.h"
#include "tutti/doctor/pci_tree.h"

namespace tutti::doctor {
namespace {

namespace fs = std::filesystem;

// The PCI functions from a GPU or an RDMA card up to the CPU. They come in pairs: the lower end of a link, and then the
// port at its upper end. The last is a root port, and the other ports belong to switches.
struct PciPath {
  bool isGpu;
  std::vector<fs::path> functions;
};

PciPath pathToRoot(const fs::path& device, bool isGpu) {
  PciPath path{isGpu};
  std::error_code ignored;
  for (fs::path at = fs::canonical(device, ignored); topo::parseBusId(at.filename().string()); at = at.parent_path()) {
    path.functions.push_back(at);
  }
  return path;
}

std::vector<PciPath> findPciPaths(const NodeFacts& facts) {
  std::vector<PciPath> paths;
  for (const fs::path& gpu : nvidiaDevices(facts.sysfs, kDisplayClass)) paths.push_back(pathToRoot(gpu, true));
  std::set<topo::BusId> cards;
  for (const topo::SystemPort& port : topo::Sysfs(facts.sysfs).ports()) {
    if (!port.nic.rdma || !port.busId || !cards.insert(*port.busId).second) continue;
    paths.push_back(pathToRoot(fs::path(facts.sysfs) / "bus/pci/devices" / topo::formatBusId(*port.busId), false));
  }
  return paths;
}

void checkLinks(NodeFacts& facts, const std::vector<PciPath>& paths) {
  constexpr int kMostLanes = 32;  // A virtual function reports 0, or all ones.
  const size_t before = facts.findings.size();
  std::set<fs::path> seen;
  for (const PciPath& path : paths) {
    for (size_t level = 0; level < path.functions.size(); level += 2) {
      const fs::path& end = path.functions[level];
      const int width = topo::leadingNumber<int>(topo::readText(end / "current_link_width"));
      if (width == 0 || width > kMostLanes || !seen.insert(end).second) continue;
      const std::string id = end.filename();
      const double speed = topo::parseLinkSpeed(topo::readText(end / "current_link_speed"));
      const topo::PcieLink best = topo::Sysfs(facts.sysfs).uplinkOf(topo::parseBusId(id).value_or(0));
      const bool isGpu = level == 0 && path.isGpu;
      // An idle GPU lowers its link's speed to save power, so for a GPU only the width is checked.
      if (width >= best.width && (isGpu || speed == 0 || speed >= best.gigatransfers)) continue;
      facts.add(Grade::warn, "pcie",
                fmt::format("The link of {} {} runs at {} GT/s x{}, but both ends can do {} GT/s x{}.",
                            level > 0 ? "switch"
                            : isGpu   ? "GPU"
                                      : "RDMA card",
                            id, speed, width, best.gigatransfers, best.width),
                "Reseat the card and its riser, and check the slot's speed and lanes in the BIOS.");
    }
  }
  if (seen.empty()) return facts.add(Grade::skip, "pcie", "sysfs shows no PCIe link of a GPU or an RDMA card.");
  if (facts.findings.size() > before) return;
  facts.add(Grade::pass, "pcie", fmt::format("None of {} is degraded.", counted(seen.size(), "link")));
}

// Whether ACS on this port redirects peer-to-peer traffic to the CPU. Returns nothing if the extended configuration
// space cannot be read, which needs root.
std::optional<bool> redirects(const fs::path& port) {
  std::array<char, PCI_CFG_SPACE_EXP_SIZE> config{};
  std::ifstream file(port / "config", std::ios::binary);
  if (file.read(config.data(), config.size()).gcount() < PCI_CFG_SPACE_SIZE) return std::nullopt;
  size_t at = PCI_CFG_SPACE_SIZE;
  // The capabilities form a linked list. The number of hops is bounded, because a broken device may report a cycle.
  for (size_t hops = 0; at >= PCI_CFG_SPACE_SIZE && at + 8 <= config.size() && hops < config.size() / 4; ++hops) {
    uint32_t header = 0;
    std::memcpy(&header, &config[at], sizeof header);
    if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS)
      return (config[at + PCI_ACS_CTRL] & (PCI_ACS_RR | PCI_ACS_CR)) != 0;
    at = PCI_EXT_CAP_NEXT(header);
  }
  return false;
}

void checkAcs(NodeFacts& facts, const std::vector<PciPath>& paths) {
  std::set<fs::path> ports;
  for (const PciPath& path : paths) {
    for (size_t level = 1; level + 1 < path.functions.size(); level += 2) ports.insert(path.functions[level]);
  }
  if (ports.empty()) return facts.add(Grade::skip, "acs", "No GPU or RDMA card is behind a PCIe switch.");
  std::vector<std::string> redirecting;
  for (const fs::path& port : ports) {
    const std::optional<bool> isOn = redirects(port);
    if (!isOn) return facts.add(Grade::skip, "acs", "Only root can read it.", "Run `sudo tutti doctor --steps 1`.");
    if (*isOn) redirecting.push_back(port.filename());
  }
  if (redirecting.empty()) {
    return facts.add(Grade::pass, "acs", fmt::format("It is off on {}.", counted(ports.size(), "switch port")));
  }
  facts.add(Grade::warn, "acs",
            fmt::format("ACS sends P2P and GPUDirect traffic through the CPU at {}.", fmt::join(redirecting, ", ")),
            "On bare metal, turn ACS off in the BIOS, or after each boot by `setpci -s PORT ECAP_ACS+0x6.w=0000`. "
            "Virtual machines need it, with ATS on the cards.");
}

void checkIommu(NodeFacts& facts, const std::vector<PciPath>& paths) {
  const auto isTranslated = [](const PciPath& path) {
    return path.isGpu && !path.functions.empty() &&
           topo::readText(path.functions[0] / "iommu_group/type").starts_with("DMA");
  };
  if (std::ranges::none_of(paths, isTranslated)) return;
  facts.add(Grade::warn, "iommu", "The IOMMU translates the GPUs' addresses, which can slow or break P2P over PCIe.",
            "On bare metal, boot with iommu=pt.");
}

}  // namespace

void examinePcie(NodeFacts& facts) {
  const std::vector<PciPath> paths = findPciPaths(facts);
  checkLinks(facts, paths);
  // ACS and the IOMMU matter only for traffic between a GPU and another device.
  if (paths.size() < 2 || !paths[0].isGpu) return;
  checkAcs(facts, paths);
  checkIommu(facts, paths);
}

}  // namespace tutti::doctor
