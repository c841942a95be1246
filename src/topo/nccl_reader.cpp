// Reads NCCL's topology XML: full dumps, and vendors' files that give little more than the PCIe tree.
#include <map>
#include <set>

#include "topo/pci_ids.h"
#include "topo/topology_file.h"
#include "topo/xml_file.h"

namespace tutti::topo {
namespace {

class NcclReader {
 public:
  explicit NcclReader(const XmlFile& file) : file_(file) {}

  Node read() {
    const Element system = file_.root();
    const auto isOfAmd = [](Element each) { return isNamed(each, "xgmi") || each.attribute("gcn"); };
    if (const Element amd = system.find_node(isOfAmd))
      throw file_.errorAt(amd, "this is one of RCCL's files. Tutti does not support AMD's GPUs or their xGMI links.");
    if (file_.integer(system, "version", 1) != 1) throw file_.badValue(system, "version", "1");
    // A dump from an NVLink domain of several hosts lists the CPUs of all of them. Only the first host is read.
    const std::string host = textOf(system.child("cpu"), "host_hash");
    for (const Element cpu : system.children("cpu")) {
      const std::string owner = textOf(cpu, "host_hash");
      if (host.empty() || owner.empty() || owner == host) readCpu(cpu);
    }
    if (const Element stray = system.child("pci")) throw file_.errorAt(stray, "<pci> must be inside a <cpu>.");
    return std::move(node_);
  }

 private:
  void readCpu(Element element) {
    const int cpu = static_cast<int>(node_.cpus.size());
    node_.cpus.push_back({.numa = file_.integer(element, "numaid", kNone),
                          .cores = file_.mask(element, "affinity"),
                          .arch = textOf(element, "arch"),
                          .vendor = textOf(element, "vendor"),
                          .family = file_.integer(element, "familyid"),
                          .model = file_.integer(element, "modelid")});
    for (const Element pci : element.children("pci")) readPci(pci, cpu, kNone);
    for (const Element nic : element.children("nic")) {
      for (const Element net : nic.children("net")) readNet(net, kNone, cpu);
    }
  }

  void readPci(Element element, int cpu, int parent) {
    const auto id = [&](const char* name) { return static_cast<uint32_t>(file_.hexadecimal(element, name)); };
    // Linux reports a width of 63 or 255 when it does not know.
    const int width = file_.integer(element, "link_width");
    const int pci = node_.add({.busId = file_.busId(element, "busid"),
                               .cpu = cpu,
                               .parent = parent,
                               .classCode = widenClass(id("class")),
                               .vendor = id("vendor"),
                               .device = id("device"),
                               .subsystemVendor = id("subsystem_vendor"),
                               .subsystemDevice = id("subsystem_device"),
                               .uplink = {parseLinkSpeed(textOf(element, "link_speed")), width > 32 ? 0 : width}});
    readLeaf(element, pci);
    for (const Element child : element.children("pci")) readPci(child, cpu, pci);
  }

  // Pads a PCI class to six hexadecimal digits. NCCL matches classes by prefix, so "0x03" and "0x0302" are GPUs too.
  static uint32_t widenClass(uint32_t code) {
    if (code < 0x100) return code << 16;
    if (code < 0x10000) return code << 8;
    return code;
  }

  void readLeaf(Element element, int pci) {
    const PciDevice& device = node_.pci[pci];
    const bool isLeaf = !element.child("pci");
    if (element.child("gpu") || (isLeaf && !element.child("nic") && looksLikeGpu(device))) {
      if (!gpuIds_.insert(device.busId).second) {
        throw file_.errorAt(element, fmt::format("the GPU at {} is listed twice.", formatBusId(device.busId)));
      }
      node_.gpus.push_back(element.child("gpu") ? readGpu(element.child("gpu"), pci) : guessGpu(node_, pci));
      return;
    }
    bool hasPorts = false;
    for (const Element nic : element.children("nic")) {
      for (const Element net : nic.children("net")) readNet(net, pci, kNone);
      hasPorts = hasPorts || nic.child("net");
    }
    if (!hasPorts && (element.child("nic") || (isLeaf && looksLikeNic(device)))) {
      node_.nics.push_back(guessNic(node_, pci));
    }
  }

  Gpu readGpu(Element element, int pci) const {
    Gpu gpu{.pci = pci,
            .dev = file_.integer(element, "dev", kNone),
            .sm = file_.integer(element, "sm", guessGpu(node_, pci).sm),
            .rank = file_.integer(element, "rank", kNone),
            .gdr = file_.flag(element, "gdr"),
            .c2cLinks = file_.integer(element.child("c2c"), "count"),
            .c2cSpeed = file_.integer(element.child("c2c"), "bw")};
    for (const Element link : element.children("nvlink")) gpu.nvlinks.push_back(readNvLinks(link));
    return gpu;
  }

  NvLinks readNvLinks(Element element) const {
    const int count = file_.integer(element, "count", 1);
    if (count < 0 || count > 1024) throw file_.badValue(element, "count", "a number of links");
    const uint32_t endClass = widenClass(file_.hexadecimal(element, "tclass", kGpuClass));
    if (endClass >> 16 == kGpuClass >> 16) return {NvLinks::End::gpu, file_.busId(element, "target"), count};
    // A virtual machine cannot see the far end, and dumps spell the placeholder for it in several ways. So a target
    // that cannot be parsed is accepted, as unknown.
    const BusId target = parseBusId(textOf(element, "target")).value_or(0);
    return {endClass == kCpuLinkClass ? NvLinks::End::cpu : NvLinks::End::nvSwitch, target, count};
  }

  void readNet(Element element, int pci, int cpu) {
    Nic nic{.pci = pci,
            .cpu = cpu,
            .name = textOf(element, "name"),
            .dev = file_.integer(element, "dev", kNone),
            .port = file_.integer(element, "port"),
            .speed = file_.integer(element, "speed"),
            .latency = file_.real(element, "latency"),
            .guid = file_.hexadecimal(element, "guid"),
            .maxConnections = file_.integer(element, "maxconn"),
            .gdr = file_.flag(element, "gdr")};
    if (nic.name.empty()) nic.name = fmt::format("net{}", nic.dev == kNone ? node_.nics.size() : nic.dev);
    if (pci != kNone && nic.speed <= 0 && looksLikeRdma(node_.pci[pci], nic)) {
      nic.speed = guessNic(node_, pci).speed;
      nic.guessed = true;
    }
    if (pci == kNone) {
      const auto [first, isNew] = virtualNics_.emplace(std::pair(nic.name, nic.port), node_.nics.size());
      if (!isNew) {
        node_.nics[first->second].cpu = kNone;
        return;
      }
    }
    node_.nics.push_back(std::move(nic));
  }

  const XmlFile& file_;
  Node node_;
  std::set<BusId> gpuIds_;
  // The index of each virtual NIC, by name and port. A dump may repeat one under every NUMA node, and it is then kept
  // once, with no NUMA node.
  std::map<std::pair<std::string, int>, size_t> virtualNics_;
};

}  // namespace

Node readNcclTopology(const XmlFile& file) { return NcclReader(file).read(); }

}  // namespace tutti::topo
