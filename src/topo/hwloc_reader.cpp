// Reads hwloc's XML, in format versions 1, 2 and 3.
//
// libhwloc is not used for this: it refuses versions newer than its own, and does not say where a file is wrong.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <sstream>

#include "topo/pci_ids.h"
#include "topo/topology_file.h"
#include "topo/xml_file.h"

namespace tutti::topo {
namespace {

bool hasType(Element object, std::string_view type) { return object.attribute("type").value() == type; }

std::string infoOf(Element object, const std::string& name) {
  return textOf(object.find_child_by_attribute("info", "name", name.c_str()), "value");
}

// Returns a PCIe speed and width that give `rate` GB/s. hwloc records only that product, and any pair that matches it
// will do, since only the bandwidth is used.
PcieLink linkWithRate(double rate) {
  for (const int width : {16, 8, 4, 2, 1}) {
    for (const double speed : {2.5, 5.0, 8.0, 16.0, 32.0, 64.0}) {
      const double payload = speed <= 5 ? 8.0 / 10 : 128.0 / 130;
      if (std::abs(speed * payload * width / 8 / rate - 1) < (speed <= 5 ? 0.01 : 0.05)) return {speed, width};
    }
  }
  // Old files give a rate for the slowest links that is rounded down too far to match above.
  return rate > 0 && rate < 1 ? PcieLink{2.5, std::max(1, static_cast<int>(rate * 4))} : PcieLink{};
}

// Converts the kernel's name of a CPU architecture to the one that NCCL's files use.
std::string ncclArchName(const std::string& arch) {
  if (arch == "aarch64") return "arm64";
  if (arch.starts_with("ppc64")) return "ppc64";
  return arch;
}

// Returns the MB/s that hwloc reports for one NVLink of a GPU with this compute capability.
double rateOfOneNvLink(int sm) {
  if (sm >= 100) return 50000;
  if (sm == 60) return 20000;
  return 25000;
}

// Where the walk of hwloc's objects stands in the PCIe tree.
struct Position {
  int cpu = 0;
  int pciSwitch = kNone;
  // hwloc shows a switch as an upstream bridge with a bridge below it for each port. Only a bridge directly below a
  // port is an upstream bridge, and becomes a switch. Root ports and the ports of switches are left out.
  bool belowPort = false;
};

class HwlocReader {
 public:
  explicit HwlocReader(const XmlFile& file) : file_(file), version_(file.real(file.root(), "version")) {}

  Node read() {
    const Element machine = file_.root().child("object");
    if (!machine) throw file_.errorAt(file_.root(), "this hwloc topology has no <object>.");
    findNumaNodes(machine);
    if (node_.cpus.empty()) addCpu(machine, kNone);
    describeCpus(machine);
    walk(machine, {});
    for (const Element matrix : file_.root().children()) {
      if (textOf(matrix, "name") == "NVLinkBandwidth") readNvLinks(matrix);
    }
    node_.preferRdma();
    node_.dropUnusedBranches();
    return std::move(node_);
  }

 private:
  void addCpu(Element object, int numa) { node_.cpus.push_back({.numa = numa, .cores = file_.mask(object, "cpuset")}); }

  void findNumaNodes(Element object) {
    // Linux also shows the memory of a GPU or of a CXL expander as a NUMA node. Those have no devices, and are skipped.
    const bool isCpu = textOf(object, "subtype") != "GPUMemory" && hasType(object, "NUMANode");
    if (isCpu && !file_.mask(object, "cpuset").empty()) addCpu(object, file_.integer(object, "os_index"));
    for (const Element child : object.children("object")) findNumaNodes(child);
  }

  void describeCpus(Element machine) {
    // The object that holds these <info> elements depends on the format's version, so the whole document is searched.
    const auto info = [&](const char* name) {
      const auto isWanted = [name](Element element) {
        return isNamed(element, "info") && textOf(element, "name") == name;
      };
      return textOf(machine.parent().find_node(isWanted), "value");
    };
    const std::string arch = info("Architecture");
    const std::string vendor = info("CPUVendor");
    const int family = std::clamp(std::atoi(info("CPUFamilyNumber").c_str()), 0, 255);
    const int model = std::atoi(info("CPUModelNumber").c_str());
    for (Cpu& cpu : node_.cpus) {
      cpu.arch = ncclArchName(arch);
      cpu.vendor = vendor;
      // hwloc adds the extended family to the base family, as the CPU manuals do. NCCL's files first shift it by four
      // bits, so that Zen 3 is family 25 in hwloc and 175 in NCCL.
      cpu.family = family > 15 ? 15 + (family - 15) * 16 : family;
      cpu.model = model;
    }
  }

  void walk(Element object, Position at) {
    if (hasType(object, "PCIDev")) return readDevice(object, at);
    if (!hasType(object, "Bridge")) {
      for (const int numa : file_.mask(object, "nodeset")) {
        if (node_.findCpu(numa) == kNone) continue;
        at.cpu = node_.findCpu(numa);
        break;
      }
    } else if (object.attribute("pci_busid")) {
      if (at.belowPort) at.pciSwitch = addPci(object, at);
      at.belowPort = !at.belowPort;
    }
    if (hasType(object, "Package")) ends_[textOf(object, "gp_index")] = {NvLinks::End::cpu, 0};
    for (const Element child : object.children("object")) walk(child, at);
  }

  int addPci(Element object, const Position& at) {
    PciDevice device{.busId = file_.busId(object, "pci_busid"), .cpu = at.cpu, .parent = at.pciSwitch};
    if (std::sscanf(textOf(object, "pci_type").c_str(), "%4x [%4x:%4x] [%4x:%4x]", &device.classCode, &device.vendor,
                    &device.device, &device.subsystemVendor, &device.subsystemDevice) != 5) {
      throw file_.badValue(object, "pci_type", "like \"0302 [10de:20b0] [10de:134f] a1\"");
    }
    device.classCode <<= 8;
    device.uplink = linkWithRate(file_.real(object, "pci_link_speed"));
    return node_.add(device);
  }

  void readDevice(Element object, const Position& at) {
    const int pci = addPci(object, at);
    const PciDevice& device = node_.pci[pci];
    const bool isGpu = device.vendor != 0 && looksLikeGpu(device);
    // An NVLink that leads to a PCI device other than a GPU is taken to lead to an NVSwitch, even if its ids are blank.
    const NvLinks end{isGpu ? NvLinks::End::gpu : NvLinks::End::nvSwitch, device.busId};
    ends_[textOf(object, "gp_index")] = end;
    for (const Element child : object.children("object")) ends_[textOf(child, "gp_index")] = end;
    if (isGpu) readGpu(object, pci);
    if (looksLikeNic(device)) readPorts(object, pci);
  }

  void readGpu(Element object, int pci) {
    Gpu& gpu = node_.gpus.emplace_back(guessGpu(node_, pci));
    for (const Element child : object.children("object")) {
      unsigned short index = 0;
      if (std::sscanf(textOf(child, "name").c_str(), "nvml%hu", &index) != 1) continue;
      gpu.dev = index;
      gpu.guessed = false;
    }
  }

  // Returns whether an OS device is an RDMA device or, without `rdma`, a network interface. Up to version 2 its type
  // is an enumeration, and from version 3 a set of bits.
  bool isNetworkDevice(Element osDevice, bool rdma) const {
    constexpr int kInterface = 2;
    constexpr int kRdma = 3;
    constexpr int kInterfaceBit = 16;
    constexpr int kRdmaBit = 32;
    const int type = file_.integer(osDevice, "osdev_type");
    if (version_ >= 3) return (type & (rdma ? kRdmaBit : kInterfaceBit)) != 0;
    return type == (rdma ? kRdma : kInterface);
  }

  // Adds a network adapter's RDMA ports. If it has none, it adds its interfaces, and failing that one guessed port.
  void readPorts(Element object, int pci) {
    const size_t before = node_.nics.size();
    for (const bool rdma : {true, false}) {
      for (const Element child : object.children("object")) {
        if (isNetworkDevice(child, rdma)) addPorts(child, pci, rdma);
      }
      if (node_.nics.size() > before) return;
    }
    node_.nics.push_back(guessNic(node_, pci));
  }

  void addPorts(Element osDevice, int pci, bool rdma) {
    constexpr std::string_view kActive = "4";
    Nic nic = guessNic(node_, pci);
    nic.name = textOf(osDevice, "name");
    nic.rdma = rdma;
    const auto stateOf = [&](int port) { return infoOf(osDevice, fmt::format("Port{}State", port)); };
    for (int port = 1; port == 1 || !stateOf(port).empty(); ++port) {
      nic.port = rdma ? port : 0;
      nic.idle = !stateOf(port).empty() && stateOf(port) != kActive;
      node_.nics.push_back(nic);
    }
  }

  static std::vector<std::string> wordsOf(Element matrix, const char* name) {
    std::vector<std::string> words;
    for (const Element part : matrix.children(name)) {
      std::istringstream text(part.child_value());
      for (std::string word; text >> word;) words.push_back(word);
    }
    return words;
  }

  // Reads hwloc's NVLinkBandwidth matrix, which gives the MB/s between each pair of objects. It names an object by
  // "Type:gp_index", or by the gp_index alone.
  void readNvLinks(Element matrix) {
    const std::vector<std::string> names = wordsOf(matrix, "indexes");
    const std::vector<std::string> rates = wordsOf(matrix, "u64values");
    if (rates.size() != names.size() * names.size()) {
      throw file_.errorAt(matrix, fmt::format("a matrix of {} objects has {} values.", names.size(), rates.size()));
    }
    const auto endOf = [&](const std::string& name) {
      const auto found = ends_.find(name.substr(name.find(':') + 1));
      return found == ends_.end() ? NvLinks{NvLinks::End::nvSwitch} : found->second;
    };
    for (size_t from = 0; from < names.size(); ++from) {
      if (endOf(names[from]).end != NvLinks::End::gpu) continue;
      Gpu& gpu = node_.gpus[node_.findGpu(endOf(names[from]).target)];
      const double oneLink = rateOfOneNvLink(gpu.sm);
      for (size_t to = 0; to < names.size(); ++to) {
        const auto rate = static_cast<double>(std::strtoull(rates[from * names.size() + to].c_str(), nullptr, 10));
        NvLinks links = endOf(names[to]);
        links.count = static_cast<int>(std::min(std::round(rate / oneLink), 1024.0));
        if (links.count > 0 && to != from) gpu.nvlinks.push_back(links);
      }
    }
  }

  const XmlFile& file_;
  double version_;
  Node node_;
  // For each object, by gp_index, the far end that an NVLink to that object has.
  std::map<std::string, NvLinks> ends_;
};

}  // namespace

Node readHwlocTopology(const XmlFile& file) { return HwlocReader(file).read(); }

}  // namespace tutti::topo
