#include "topo/discovery.h"

#include <hwloc.h>

#include <algorithm>
#include <memory>

#include "base/fork.h"
#include "base/log.h"
#include "topo/pci_ids.h"
#include "topo/topology_file.h"
#include "topo/xml_file.h"

namespace tutti::topo {
namespace {

// Restricts hwloc to its Linux back end, and to the objects that we read. Its other back ends are slow, open X displays
// and GPUs, or move the calling thread from core to core.
void restrictToWhatIsNeeded(hwloc_topology_t topology) {
  for (const char* name : {"x86", "pci", "gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"}) {
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, name);
  }
  // INCLUDE_DISALLOWED shows the whole machine. One rank discovers it for all, and may itself be confined to a few
  // cores.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING |
                                         HWLOC_TOPOLOGY_FLAG_NO_DISTANCES | HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS |
                                         HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS);
  hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  for (const hwloc_obj_type_t type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_BRIDGE, HWLOC_OBJ_PCI_DEVICE}) {
    hwloc_topology_set_type_filter(topology, type, HWLOC_TYPE_FILTER_KEEP_ALL);
  }
  // Where a package has several NUMA nodes, hwloc hangs the devices of each from a Group object, so groups are kept.
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
}

// hwloc's result is exported as XML and read back, so that one reader serves both the live machine and hwloc's files.
Node askHwloc() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw systemError("start hwloc");
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(topology, hwloc_topology_destroy);
  restrictToWhatIsNeeded(topology);
  char* text = nullptr;
  int length = 0;
  if (hwloc_topology_load(topology) != 0 || hwloc_topology_export_xmlbuffer(topology, &text, &length, 0) != 0) {
    logInfo(Subsystem::graph, "hwloc cannot read this machine, so it is taken to have one NUMA node.");
    return {.cpus = {Cpu{}}};
  }
  const auto release = [topology](char* buffer) { hwloc_free_xmlbuffer(topology, buffer); };
  const std::unique_ptr<char, decltype(release)> xml(text, release);
  return readHwlocTopology(XmlFile("hwloc's view of this machine", xml.get()));
}

int findOrAdd(Node& node, const PciDevice& device) {
  const int known = node.findPci(device.busId);
  return known != kNone ? known : node.add(device);
}

void addGpu(Node& node, DriverGpu found) {
  found.gpu.pci = findOrAdd(node, found.pci);
  PcieLink& uplink = node.pci[found.gpu.pci].uplink;
  if (uplink.gigatransfers == 0) uplink = found.pci.uplink;
  node.gpus.push_back(std::move(found.gpu));
}

Nic placePort(Node& node, SystemPort port) {
  const int cpu = std::max(0, node.findCpu(port.numa));
  if (port.busId) port.nic.pci = findOrAdd(node, {.busId = *port.busId, .cpu = cpu, .classCode = kEthernetClass});
  return std::move(port.nic);
}

template <class Value>
void fillIfUnknown(Value& value, const Value& detected) {
  if (value == Value{}) value = detected;
}

void fillCpu(Cpu& cpu, const Node& machine) {
  const int same = machine.findCpu(cpu.numa);
  if (same != kNone) fillIfUnknown(cpu.cores, machine.cpus[same].cores);
  const Cpu& any = machine.cpus.front();
  fillIfUnknown(cpu.arch, any.arch);
  fillIfUnknown(cpu.vendor, any.vendor);
  fillIfUnknown(cpu.family, any.family);
  fillIfUnknown(cpu.model, any.model);
}

void fillPci(PciDevice& device, const PciDevice& detected) {
  fillIfUnknown(device.classCode, detected.classCode);
  fillIfUnknown(device.vendor, detected.vendor);
  fillIfUnknown(device.device, detected.device);
  fillIfUnknown(device.subsystemVendor, detected.subsystemVendor);
  fillIfUnknown(device.subsystemDevice, detected.subsystemDevice);
  fillIfUnknown(device.uplink.gigatransfers, detected.uplink.gigatransfers);
  fillIfUnknown(device.uplink.width, detected.uplink.width);
}

// Returns the index in `node` of the machine's PCI device `pci`. If `node` lacks it, it is copied there, together with
// any missing switches above it.
int findOrCopyPci(Node& node, const Node& machine, int pci) {
  PciDevice device = machine.pci[pci];
  if (const int known = node.findPci(device.busId); known != kNone) return known;
  if (device.parent != kNone) {
    device.parent = findOrCopyPci(node, machine, device.parent);
    device.cpu = node.pci[device.parent].cpu;
  } else {
    const Cpu& cpu = machine.cpus[device.cpu];
    if (node.findCpu(cpu.numa) == kNone) node.cpus.push_back(cpu);
    device.cpu = node.findCpu(cpu.numa);
  }
  return node.add(device);
}

Gpu completeGpu(Gpu gpu, const Gpu& stated) {
  if (stated.guessed) return gpu;
  if (stated.sm != 0) gpu.sm = stated.sm;
  if (stated.gdr) gpu.gdr = stated.gdr;
  if (!stated.nvlinks.empty()) gpu.nvlinks = stated.nvlinks;
  if (stated.c2cLinks > 0) {
    gpu.c2cLinks = stated.c2cLinks;
    gpu.c2cSpeed = stated.c2cSpeed;
  }
  return gpu;
}

Nic completeNic(Nic nic, const Nic& stated) {
  nic.pci = stated.pci;
  nic.cpu = stated.cpu;
  nic.latency = stated.latency;
  if (stated.speed > 0 && !stated.guessed) nic.speed = stated.speed;
  if (stated.gdr) nic.gdr = stated.gdr;
  return nic;
}

}  // namespace

Node discoverMachine(const std::string& sysfs) {
  const Sysfs system(sysfs);
  Node node = askHwloc();
  for (PciDevice& device : node.pci) {
    const PcieLink link = system.uplinkOf(device.busId);
    if (link.gigatransfers > 0) device.uplink = link;
  }
  // A container's PCI tree shows all of the host's GPUs, even those that it was not given. So if the driver answers,
  // its list replaces the one from the PCI tree.
  if (const std::optional<std::vector<DriverGpu>> gpus = askGpuDriver()) {
    node.gpus.clear();
    for (const DriverGpu& gpu : *gpus) addGpu(node, gpu);
  }
  node.nics.clear();
  for (const SystemPort& port : system.ports()) node.nics.push_back(placePort(node, port));
  node.preferRdma();
  node.numberDevices();
  return node;
}

const Node& thisMachine() {
  struct Cache {
    Node machine = discoverMachine();
  };
  return processWide<Cache>().machine;
}

void addOwnDevices(Node& machine, const OwnDevices& devices) {
  if (devices.gpu) {
    const int known = machine.findGpu(devices.gpu->pci.busId);
    if (known == kNone || machine.gpus[known].guessed || machine.gpus[known].nvlinks.empty()) {
      DriverGpu gpu = *devices.gpu;
      // Each container numbers its GPUs from 0.
      gpu.gpu.dev = known == kNone ? kNone : machine.gpus[known].dev;
      if (known != kNone) machine.gpus.erase(machine.gpus.begin() + known);
      addGpu(machine, std::move(gpu));
    }
  }
  for (const SystemPort& port : devices.ports) {
    const auto isSame = [&](const Nic& nic) { return nic.name == port.nic.name && nic.port == port.nic.port; };
    if (std::ranges::none_of(machine.nics, isSame)) machine.nics.push_back(placePort(machine, port));
  }
  for (const SystemPort& port : devices.pluginPorts) {
    std::erase_if(machine.nics, [&](const Nic& nic) { return nic.name == port.nic.name; });
    machine.nics.push_back(placePort(machine, port));
  }
}

Node complete(const Node& file, const Node& machine) {
  Node node{.cpus = file.cpus, .pci = file.pci};
  if (node.cpus.empty()) node.cpus = machine.cpus;
  for (Cpu& cpu : node.cpus) fillCpu(cpu, machine);
  for (PciDevice& device : node.pci) {
    if (const int same = machine.findPci(device.busId); same != kNone) fillPci(device, machine.pci[same]);
  }
  for (Gpu gpu : machine.gpus) {
    const int stated = file.findGpu(machine.busIdOf(gpu));
    gpu.pci = stated == kNone ? findOrCopyPci(node, machine, gpu.pci) : file.gpus[stated].pci;
    node.gpus.push_back(stated == kNone ? gpu : completeGpu(gpu, file.gpus[stated]));
  }
  for (Nic nic : machine.nics) {
    const auto stated = std::ranges::find_if(file.nics, [&](const Nic& other) {
      return other.name == nic.name && (other.port == nic.port || other.port == 0 || nic.port == 0);
    });
    if (stated == file.nics.end() && nic.pci != kNone) nic.pci = findOrCopyPci(node, machine, nic.pci);
    node.nics.push_back(stated == file.nics.end() ? nic : completeNic(nic, *stated));
  }
  return node;
}

void keepGpus(Node& node, const std::vector<BusId>& busIds) {
  // A job's GPU that was not discovered belongs to a rank in another container. It is added from its bus id alone.
  for (const BusId id : busIds) {
    if (node.findGpu(id) != kNone) continue;
    node.gpus.push_back(guessGpu(node, findOrAdd(node, {.busId = id, .classCode = kGpuClass})));
  }
  node.numberDevices();
  std::vector<Gpu> kept;
  kept.reserve(busIds.size());
  for (const BusId id : busIds) kept.push_back(node.gpus[node.findGpu(id)]);
  node.gpus = std::move(kept);
}

void keepNics(Node& node, const std::vector<std::string>& names, const std::string& sysfs) {
  std::vector<Nic> kept;
  for (const std::string& name : names) {
    const auto known = std::ranges::find_if(node.nics, [&](const Nic& nic) {
      return name == nic.name || name == fmt::format("{}:{}", nic.name, nic.port);
    });
    Nic& nic = kept.emplace_back(known != node.nics.end() ? *known : placePort(node, Sysfs(sysfs).interface(name)));
    nic.dev = static_cast<int>(kept.size()) - 1;
    nic.idle = false;
  }
  node.nics = std::move(kept);
}

}  // namespace tutti::topo
