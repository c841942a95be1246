// Examines the RDMA ports, both as the kernel lists them and as the IB transport would choose and address them.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "topo/sysfs.h"
#include "transport/net/ib/discovery.h"
#include "tutti/doctor/examine.h"

namespace tutti::doctor {
namespace {

using Ports = std::map<std::string, topo::Nic>;  // By a name such as mlx5_0:1.

Ports kernelPorts(const NodeFacts& facts) {
  Ports ports;
  for (const topo::SystemPort& port : topo::Sysfs(facts.sysfs).ports()) {
    if (port.nic.rdma) ports[fmt::format("{}:{}", port.nic.name, port.nic.port)] = port.nic;
  }
  return ports;
}

void checkStates(NodeFacts& facts, const Ports& ports, bool areChosenByName) {
  const char* remedy =
      "Check the cable, and the subnet manager (InfiniBand) or that the interface is up (RoCE). If the port is not "
      "meant to be used, name the others in NCCL_IB_HCA.";
  std::vector<std::string> idle;
  for (const auto& [name, port] : ports) {
    if (port.idle) idle.push_back(name);
  }
  // ib::findNics has logged a warning if NCCL_IB_HCA names a port that is not active.
  if (const std::string warning = lastWarning(); !warning.empty()) {
    facts.add(Grade::warn, "rdma-ports", warning, remedy);
  } else if (!idle.empty() && !areChosenByName) {
    facts.add(Grade::warn, "rdma-ports", fmt::format("Not active: {}.", fmt::join(idle, ", ")), remedy);
  }
}

void checkRates(NodeFacts& facts, const Ports& ports, const std::vector<ib::Nic>& nics) {
  std::map<int, std::vector<std::string>, std::greater<>> byRate;
  for (const ib::Nic& nic : nics) {
    const auto port = ports.find(nic.name());
    byRate[port == ports.end() ? 0 : port->second.speed].push_back(nic.name());
  }
  std::vector<std::string> groups;
  groups.reserve(byRate.size());
  for (const auto& [rate, names] : byRate) {
    groups.push_back(fmt::format("{} at {}", fmt::join(names, ", "),
                                 rate == 0 ? "an unknown rate" : fmt::format("{} Gb/s", rate / 1000.0)));
  }
  facts.traits["the RDMA ports in use"] =
      fmt::format("{} at up to {} Gb/s", nics.size(), byRate.begin()->first / 1000.0);
  const std::string text = fmt::format("Jobs use {}.", fmt::join(groups, "; "));
  if (byRate.size() == 1) return facts.add(Grade::pass, "rdma-ports", text);
  facts.add(Grade::warn, "rdma-rate", text + " The slower ones hold back their channels.",
            "Check those ports' cables and switch ports. If they serve storage or management, leave them out with "
            "NCCL_IB_HCA.");
}

void checkMtu(NodeFacts& facts, const std::vector<ib::Nic>& nics) {
  constexpr int kFullMtu = 4096;
  int least = kFullMtu;
  std::vector<std::string> small;
  for (const ib::Nic& nic : nics) {
    const int mtu = 128 << nic.attributes.active_mtu;
    least = std::min(least, mtu);
    if (mtu < kFullMtu) small.push_back(fmt::format("{} on {}", mtu, nic.name()));
  }
  facts.traits["the RDMA MTU"] = std::to_string(least);
  if (small.empty()) return facts.add(Grade::pass, "rdma-mtu", "The MTU is 4096.");
  facts.add(Grade::warn, "rdma-mtu", fmt::format("The MTU is {}, of a possible 4096.", fmt::join(small, ", ")),
            "For RoCE, give the interfaces and the switches an MTU of 4200 or more. For InfiniBand, raise the "
            "partition's MTU in the subnet manager.");
}

void checkGids(NodeFacts& facts, std::vector<ib::Nic>& nics, const ib::Options& options) {
  const char* remedy =
      "Unset NCCL_IB_GID_INDEX, since the right entry is found without it, and give each RoCE interface an address.";
  const size_t before = facts.findings.size();
  std::set<std::string> kinds;
  for (ib::Nic& nic : nics) {
    try {
      ib::configure(nic, options);
    } catch (const Error& error) {
      facts.add(Grade::fail, "rdma-gid", error.what(), options.gid.index >= 0 ? remedy : kSettingRemedy);
      continue;
    }
    const bool isV2 = nic.gid.gid_type == IBV_GID_TYPE_ROCE_V2;
    const std::string roce = fmt::format("RoCE v{} over IPv{}", isV2 ? 2 : 1, ib::isIpv4(nic.gid.gid) ? 4 : 6);
    kinds.insert(nic.isRoce() ? roce : "InfiniBand");
    const bool isLinkLocal = ib::isLinkLocal(nic.gid.gid);
    if (!nic.isRoce() || (isV2 && !isLinkLocal)) continue;
    facts.add(Grade::warn, "rdma-gid",
              fmt::format("{} uses GID {}, {}, which is {} and crosses no router.", nic.name(), nic.gid.gid_index,
                          ib::textOf(nic.gid.gid), isV2 ? "link-local" : "RoCE v1"),
              remedy);
  }
  if (kinds.empty()) return;
  const std::string list = facts.traits["the kind of GID"] = fmt::to_string(fmt::join(kinds, " and "));
  if (kinds.size() > 1) {
    facts.add(Grade::warn, "rdma-gid", fmt::format("The ports mix {}, which cannot reach each other.", list),
              "Choose the ports of one fabric with NCCL_IB_HCA.");
  }
  if (facts.findings.size() == before) facts.add(Grade::pass, "rdma-gid", "Every port has a GID for " + list + ".");
}

void checkGpuDirect(NodeFacts& facts, const Settings& settings) {
  if (facts.gpus.empty()) return;
  std::error_code ignored;
  const bool hasPeermem = std::filesystem::exists(facts.sysfs + "/module/nvidia_peermem", ignored);
  const bool hasDmaBuf =
      facts.hasDmaBuf && ib::verbs().regDmaBufMr != nullptr && settings.enabled("NCCL_DMABUF_ENABLE");
  if (hasPeermem || hasDmaBuf) {
    return facts.add(Grade::pass, "gpudirect", hasDmaBuf ? "The driver has DMA-BUF." : "nvidia-peermem is loaded.");
  }
  facts.add(Grade::warn, "gpudirect", "Neither DMA-BUF nor nvidia-peermem is there, so data is staged in host memory.",
            "Use NVIDIA's open kernel modules, or run `modprobe nvidia-peermem`.");
}

}  // namespace

void examineRdma(NodeFacts& facts) {
  const Settings settings = Settings::fromEnvironment();
  const Ports ports = kernelPorts(facts);
  for (const auto& [name, port] : ports) {
    if (!port.idle) facts.rdmaRates.push_back(port.speed / 8000.0);
  }
  facts.declinesRdma = settings.enabled("NCCL_IB_DISABLE") || equalsIgnoringCase(settings.text("NCCL_NET"), "Socket");
  if (facts.declinesRdma) return facts.add(Grade::skip, "rdma-ports", "The variables turn RDMA off.");

  const std::string wanted = settings.text("NCCL_IB_HCA");
  std::vector<ib::Nic> nics;
  ib::Options options{};
  try {
    nics = ib::findNics(wanted);
    if (!nics.empty()) options = ib::Options::from(settings, std::nullopt);
  } catch (const Error& error) {
    const bool isMistake = error.code() == ncclInvalidUsage;
    return facts.add(isMistake ? Grade::fail : facts.gradeForCluster(), "rdma-ports", error.what(),
                     isMistake ? kSettingRemedy : "Fix that, or set NCCL_IB_DISABLE=1 if TCP is what you want.");
  }
  if (nics.empty() && ports.empty()) {
    return facts.add(Grade::skip, "rdma-ports", "There is no RDMA device, so nodes talk over TCP.");
  }
  if (nics.empty()) {
    return facts.add(facts.gradeForCluster(), "rdma-ports",
                     fmt::format("The kernel has {}, but libibverbs lists none.", counted(ports.size(), "port")),
                     "Install libibverbs1 and ibverbs-providers, and give a container /dev/infiniband.");
  }
  if (facts.rdmaRates.empty()) facts.rdmaRates.resize(nics.size());
  for (const std::string& correction : options.corrections)
    facts.add(Grade::warn, "rdma-ports", correction, kSettingRemedy);
  checkStates(facts, ports, !wanted.empty());
  checkRates(facts, ports, nics);
  checkMtu(facts, nics);
  checkGids(facts, nics, options);
  checkGpuDirect(facts, settings);
}

}  // namespace tutti::doctor
