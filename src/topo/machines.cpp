#include "topo/machines.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "topo/topology_file.h"

namespace tutti::topo {
namespace {

struct Processor {
  const char* arch;
  const char* vendor;
  int family;
  int model;
};

constexpr Processor kEpyc{"x86_64", "AuthenticAMD", 25, 1};
constexpr Processor kSapphireRapids{"x86_64", "GenuineIntel", 6, 143};
constexpr Processor kEmeraldRapids{"x86_64", "GenuineIntel", 6, 207};
constexpr Processor kGrace{"arm64", "", 0, 0};

// From the makers' and the sites' published specifications. Ports for storage and management are left out.
struct Specification {
  std::string_view name;
  Processor processor;
  int numaNodes;
  int gpus;
  int sm;
  int nvlinksToSwitches = 0;
  int nvlinksToEachGpu = 0;
  int c2cLinks = 0;
  int pcieSwitches = 0;  // With none, the devices hang from the CPUs.
  double gigatransfers;
  int nics;
  int nicGigabits;
  double nicLatency = 0;  // Beyond InfiniBand's, from published runs of small calls.
  bool hasGpuDirect = true;
  std::optional<PathType> gdrLevel;
};

// clang-format off
constexpr Specification kMachines[] = {
    {.name = "dgx-a100", .processor = kEpyc, .numaNodes = 2, .gpus = 8, .sm = 80, .nvlinksToSwitches = 12,
     .pcieSwitches = 4, .gigatransfers = 16, .nics = 8, .nicGigabits = 200},
    {.name = "dgx-h100", .processor = kSapphireRapids, .numaNodes = 2, .gpus = 8, .sm = 90, .nvlinksToSwitches = 18,
     .pcieSwitches = 8, .gigatransfers = 32, .nics = 8, .nicGigabits = 400},
    {.name = "dgx-b200", .processor = kEmeraldRapids, .numaNodes = 2, .gpus = 8, .sm = 100, .nvlinksToSwitches = 18,
     .pcieSwitches = 8, .gigatransfers = 32, .nics = 8, .nicGigabits = 400},
    {.name = "aws-p5", .processor = kEpyc, .numaNodes = 2, .gpus = 8, .sm = 90, .nvlinksToSwitches = 18,
     .pcieSwitches = 8, .gigatransfers = 32, .nics = 32, .nicGigabits = 100, .nicLatency = 18},
    {.name = "perlmutter", .processor = kEpyc, .numaNodes = 4, .gpus = 4, .sm = 80, .nvlinksToEachGpu = 4,
     .gigatransfers = 16, .nics = 4, .nicGigabits = 200, .nicLatency = 1, .gdrLevel = PathType::phb},
    {.name = "alps", .processor = kGrace, .numaNodes = 4, .gpus = 4, .sm = 90, .nvlinksToEachGpu = 6, .c2cLinks = 10,
     .gigatransfers = 16, .nics = 4, .nicGigabits = 200, .nicLatency = 1},
    {.name = "pcie-8x4090", .processor = kEpyc, .numaNodes = 2, .gpus = 8, .sm = 89,
     .gigatransfers = 16, .nics = 1, .nicGigabits = 100, .hasGpuDirect = false},
};
// clang-format on

constexpr int kC2cLinkSpeed = 45'000;  // MB/s.
constexpr BusId kNvSwitchBusId = BusId{0xff} << 12;

const Specification& specificationOf(std::string_view name) {
  const auto* found =
      std::ranges::find_if(kMachines, [&](const Specification& each) { return equalsIgnoringCase(each.name, name); });
  if (found != std::end(kMachines)) return *found;
  throw Error(ncclInvalidUsage, fmt::format("There is no machine '{:.80}'. The known ones are {}.", name,
                                            fmt::join(machineNames(), ", ")));
}

// Gives a GPU all that the machine's have.
void equip(Node& node, Gpu& gpu, const Specification& machine) {
  gpu.sm = machine.sm;
  gpu.gdr = machine.hasGpuDirect;
  gpu.c2cLinks = machine.c2cLinks;
  gpu.c2cSpeed = machine.c2cLinks > 0 ? kC2cLinkSpeed : 0;
  gpu.guessed = false;
  if (machine.nvlinksToSwitches > 0)
    gpu.nvlinks = {{NvLinks::End::nvSwitch, kNvSwitchBusId, machine.nvlinksToSwitches}};
  for (const Gpu& other : node.gpus) {
    if (machine.nvlinksToEachGpu > 0 && &other != &gpu)
      gpu.nvlinks.push_back({NvLinks::End::gpu, node.busIdOf(other), machine.nvlinksToEachGpu});
  }
}

// Devices of each kind are dealt evenly to the switches, and those to the NUMA nodes.
Node nodeOf(const Specification& machine) {
  Node node;
  const auto& [arch, vendor, family, model] = machine.processor;
  for (int numa = 0; numa < machine.numaNodes; ++numa) node.cpus.push_back({numa, {}, arch, vendor, family, model});
  const auto add = [&](uint32_t classCode, int index, int count) {
    const bool hasSwitch = machine.pcieSwitches > 0 && classCode != kBridgeClass;
    return node.add({.busId = static_cast<BusId>(node.pci.size() + 1) << 12,
                     .cpu = index * machine.numaNodes / count,
                     .parent = hasSwitch ? index * machine.pcieSwitches / count : kNone,
                     .classCode = classCode,
                     .uplink = {machine.gigatransfers, 16}});
  };
  for (int index = 0; index < machine.pcieSwitches; ++index) add(kBridgeClass, index, machine.pcieSwitches);
  for (int index = 0; index < machine.gpus; ++index) node.gpus.push_back({add(kGpuClass, index, machine.gpus), index});
  for (Gpu& gpu : node.gpus) equip(node, gpu, machine);
  for (int index = 0; index < machine.nics; ++index) {
    node.nics.push_back({.pci = add(kEthernetClass, index, machine.nics),
                         .name = fmt::format("nic{}", index),
                         .dev = index,
                         .port = 1,
                         .speed = machine.nicGigabits * 1000,
                         .latency = machine.nicLatency,
                         .gdr = machine.hasGpuDirect,
                         .rdma = true});
  }
  return node;
}

bool hasNoSpeed(const Nic& nic) { return !nic.idle && (nic.guessed || nic.speed <= 0); }

// What the file states, it keeps.
void completeFrom(Node& node, const Specification& machine, const std::string& file) {
  if (std::ssize(node.gpus) > machine.gpus) {
    throw Error(ncclInvalidUsage, fmt::format("{} has {} GPUs, so it cannot be completed from {}, which has {}.", file,
                                              node.gpus.size(), machine.name, machine.gpus));
  }
  for (Gpu& gpu : node.gpus) {
    if (gpu.guessed && gpu.nvlinks.empty()) equip(node, gpu, machine);
  }
  for (Nic& nic : node.nics) {
    if (!hasNoSpeed(nic)) continue;
    nic.speed = machine.nicGigabits * 1000;
    nic.latency = machine.nicLatency;
    nic.guessed = false;
  }
}

}  // namespace

std::vector<std::string_view> machineNames() {
  std::vector<std::string_view> names;
  for (const Specification& machine : kMachines) names.push_back(machine.name);
  return names;
}

std::string ModelledNode::gapFor(bool hasSeveralGpus, bool usesNetwork) const {
  const bool needsNvlinks = lacksNvlinks && hasSeveralGpus;
  const bool needsSpeeds = lacksNicSpeeds && usesNetwork;
  if (!needsNvlinks && !needsSpeeds) return {};
  if (needsSpeeds && node.nics.empty())
    return fmt::format("{} lists no network port. Use --machine in its place.", name);
  const auto both = [&](const char* first, const char* second) {
    return fmt::format("{}{}{}", needsNvlinks ? first : "", needsNvlinks && needsSpeeds ? " and " : "",
                       needsSpeeds ? second : "");
  };
  return fmt::format("{} does not give its {}. Complete it with --machine, or with {}.", name,
                     both("NVLinks", "NIC speeds"), both("--nvlinks", "--nic-speed"));
}

ModelledNode modelNode(const NodeChoice& choice) {
  ModelledNode result{.name = choice.file};
  Node& node = result.node;
  if (!choice.file.empty()) node = readTopologyFile(choice.file);
  if (!choice.machine.empty()) {
    const Specification& machine = specificationOf(choice.machine);
    result.gdrLevel = machine.gdrLevel;
    // A file of bus ids alone says nothing that can be kept.
    const bool isReplaced = node.gpus.empty();
    result.name =
        isReplaced ? std::string(machine.name) : fmt::format("{}, completed from {}", choice.file, machine.name);
    if (isReplaced) node = nodeOf(machine);
    completeFrom(node, machine, choice.file);
  }
  for (Gpu& gpu : node.gpus) {
    if (choice.nvlinks)
      gpu.nvlinks.assign(*choice.nvlinks > 0 ? 1 : 0, {NvLinks::End::nvSwitch, kNvSwitchBusId, *choice.nvlinks});
    result.lacksNvlinks |= !choice.nvlinks && gpu.guessed && gpu.nvlinks.empty();
  }
  for (Nic& nic : node.nics) {
    if (!choice.nicGigabits) break;
    nic.speed = static_cast<int>(std::lround(*choice.nicGigabits * 1000));
    nic.guessed = false;
  }
  result.lacksNicSpeeds = node.nics.empty() || std::ranges::any_of(node.nics, hasNoSpeed);
  return result;
}

}  // namespace tutti::topo
