// Writes NCCL's topology XML.
#include "topo/topology_file.h"
#include "topo/xml_file.h"

namespace tutti::topo {
namespace {

// An unknown value is left out, because NCCL trusts every attribute that a file has, and detects only those that it
// lacks.
template <class Value>
void setIfKnown(Element element, const char* name, const Value& value, fmt::format_string<const Value&> format = "{}") {
  if (value != Value{}) setAttribute(element, name, fmt::format(format, value));
}

void setGdr(Element element, std::optional<bool> gdr) {
  if (gdr) setAttribute(element, "gdr", *gdr ? 1 : 0);
}

void writeCpu(Element element, const Cpu& cpu) {
  setAttribute(element, "numaid", cpu.numa);
  if (!cpu.cores.empty()) setAttribute(element, "affinity", formatMask(cpu.cores));
  setIfKnown(element, "arch", cpu.arch);
  setIfKnown(element, "vendor", cpu.vendor);
  setIfKnown(element, "familyid", cpu.family);
  setIfKnown(element, "modelid", cpu.model);
}

void writePci(Element element, const PciDevice& device) {
  setAttribute(element, "busid", formatBusId(device.busId));
  setIfKnown(element, "class", device.classCode, "{:#08x}");
  setIfKnown(element, "vendor", device.vendor, "{:#06x}");
  setIfKnown(element, "device", device.device, "{:#06x}");
  setIfKnown(element, "subsystem_vendor", device.subsystemVendor, "{:#06x}");
  setIfKnown(element, "subsystem_device", device.subsystemDevice, "{:#06x}");
  const double speed = device.uplink.gigatransfers;
  setAttribute(element, "link_speed", speed > 0 ? fmt::format("{:.1f} GT/s PCIe", speed) : "");
  setAttribute(element, "link_width", device.uplink.width);
}

// NCCL's files name the far end of an NVLink by its PCI class.
uint32_t classOf(NvLinks::End end) {
  if (end == NvLinks::End::nvSwitch) return kNvSwitchClass;
  if (end == NvLinks::End::cpu) return kCpuLinkClass;
  return kGpuClass;
}

void writeGpu(Element element, const Gpu& gpu) {
  setAttribute(element, "dev", gpu.dev);
  setIfKnown(element, "sm", gpu.sm);
  if (gpu.rank != kNone) setAttribute(element, "rank", gpu.rank);
  setGdr(element, gpu.gdr);
  for (const NvLinks& links : gpu.nvlinks) {
    const Element child = element.append_child("nvlink");
    setAttribute(child, "target", links.target == 0 ? "fffffff:ff:ff.0" : formatBusId(links.target));
    setAttribute(child, "count", links.count);
    setIfKnown(child, "tclass", classOf(links.end), "{:#08x}");
  }
  if (gpu.c2cLinks > 0) {
    const Element child = element.append_child("c2c");
    setAttribute(child, "bw", gpu.c2cSpeed);
    setAttribute(child, "count", gpu.c2cLinks);
  }
}

void writeNic(Element parent, const Nic& nic) {
  Element adapter = parent.child("nic") ? parent.child("nic") : parent.append_child("nic");
  const Element element = adapter.append_child("net");
  setAttribute(element, "name", nic.name);
  setAttribute(element, "dev", nic.dev);
  setIfKnown(element, "speed", nic.speed);
  setAttribute(element, "port", nic.port);
  setIfKnown(element, "latency", nic.latency);
  setIfKnown(element, "guid", nic.guid, "{:#x}");
  setIfKnown(element, "maxconn", nic.maxConnections);
  setGdr(element, nic.gdr);
}

}  // namespace

std::string toNcclXml(const Node& node) {
  pugi::xml_document document;
  Element system = document.append_child("system");
  setAttribute(system, "version", 1);

  std::vector<Element> cpus;
  for (const Cpu& cpu : node.cpus) writeCpu(cpus.emplace_back(system.append_child("cpu")), cpu);
  std::vector<Element> pci;
  for (const PciDevice& device : node.pci) {
    Element parent = device.parent == kNone ? cpus[device.cpu] : pci[device.parent];
    writePci(pci.emplace_back(parent.append_child("pci")), device);
  }
  for (const Gpu& gpu : node.gpus) writeGpu(pci[gpu.pci].append_child("gpu"), gpu);
  for (const Nic& nic : node.nics) {
    if (nic.pci != kNone || nic.cpu != kNone) {
      writeNic(nic.pci != kNone ? pci[nic.pci] : cpus[nic.cpu], nic);
    } else {
      for (const Element cpu : cpus) writeNic(cpu, nic);
    }
  }
  return toText(document);
}

}  // namespace tutti::topo
