#include "transport/net/ib/discovery.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/process.h"

namespace tutti::ib {
namespace {

constexpr size_t kMaxNics = 32;

// Entries of NCCL_IB_HCA are prefixes, so "mlx5_1" also matches mlx5_11. A user who writes the whole name of one HCA
// seldom means that, so each such match is logged.
void logPrefixMatches(const PortList& list, const std::vector<Nic>& all) {
  for (const PortList::Entry& entry : list.entries) {
    if (std::ranges::none_of(all, [&](const Nic& nic) { return nic.hca->name() == entry.name; })) continue;
    for (const Nic& nic : all) {
      if (!list.matches(entry, nic.hca->name(), nic.port) || list.spellsOut(nic.hca->name())) continue;
      logIb("{} in NCCL_IB_HCA is a prefix, so it also {} {}. Begin the list with {} to match whole names.", entry.name,
            list.excludes ? "excludes" : "selects", nic.name(), list.excludes ? "^=" : "=");
    }
  }
}

struct PortScan {
  std::string describe() const {
    std::string list;
    for (const Nic& nic : ports) {
      list += fmt::format("{}{} ({})", list.empty() ? "" : ", ", nic.name(), stateOf(nic.attributes));
    }
    return fmt::format("It has: {}.{}", list.empty() ? "no port" : list, problems);
  }

  std::vector<Nic> ports;
  std::string problems;  // A sentence for each device that cannot be used at all.
};

// Throws if the kernel has an RDMA device although libibverbs lists none. That is common in containers, and would
// otherwise mean a silent fall-back to TCP.
void requireNoHiddenDevice() {
  std::error_code ignored;
  const std::filesystem::directory_iterator first("/sys/class/infiniband", ignored);
  if (first == end(first)) return;
  const std::string& unusable = verbs().whyUnusable;
  throw Error(ncclSystemError,
              fmt::format("{} has the RDMA device {}, but {}. Install libibverbs1 and ibverbs-providers (rdma-core 32 "
                          "or later), and give a container /dev/infiniband.",
                          shortHostName(), first->path().filename().string(),
                          unusable.empty() ? "libibverbs lists none" : unusable));
}

void addPorts(PortScan& scan, ibv_device* device) {
  if (device->transport_type != IBV_TRANSPORT_IB) {
    throw Error(ncclSystemError, fmt::format("{} is neither InfiniBand nor RoCE.", device->name));
  }
  const auto hca = Hca::open(device);
  for (int port = 1, count = hca->portCount(); port <= count; ++port) {
    scan.ports.push_back({hca, static_cast<uint8_t>(port), hca->queryPort(port)});
  }
}

std::optional<PortScan> scanPorts() {
  int count = 0;
  const Owned<ibv_device*> devices(verbs().whyUnusable.empty() ? verbs().getDeviceList(&count) : nullptr);
  if (!devices || count == 0) {
    requireNoHiddenDevice();
    return std::nullopt;
  }
  PortScan scan;
  for (ibv_device* device : std::span(devices.get(), count)) {
    try {
      addPorts(scan, device);
    } catch (const Error& error) {
      logIb("{}", error.what());
      scan.problems += fmt::format(" {}", error.what());
    }
  }
  return scan;
}

struct ConfiguredPorts {
  std::vector<Nic> usable;
  std::vector<std::pair<Nic, Error>> refused;
};

ConfiguredPorts configureEach(const std::vector<Nic>& nics, const Options& options) {
  ConfiguredPorts ports;
  for (Nic nic : nics) {
    try {
      configure(nic, options);
      ports.usable.push_back(nic);
    } catch (const Error& error) {
      ports.refused.emplace_back(nic, error);
    }
  }
  return ports;
}

// A RoCE port whose interface has no IP address is seldom meant for the job, if other ports are set up.
void leaveOutUnaddressed(std::vector<Nic>& nics, const PortList& list) {
  const auto isUnaddressed = [](const Nic& nic) { return nic.isRoce() && isLinkLocal(nic.gid.gid); };
  if (std::ranges::all_of(nics, isUnaddressed)) return;
  std::erase_if(nics, [&](const Nic& nic) {
    if (!isUnaddressed(nic) || list.spellsOut(nic.hca->name())) return false;
    logIb("{} has only a link-local address, so it is left out.", nic.name());
    return true;
  });
}

}  // namespace

std::vector<Nic> findNics(const std::string& hcaList) {
  const std::optional<PortScan> scan = scanPorts();
  if (!scan) return {};
  const PortList list(hcaList);
  logPrefixMatches(list, scan->ports);

  std::vector<Nic> nics = scan->ports;
  std::erase_if(nics, [&](const Nic& nic) { return !list.selects(nic.hca->name(), nic.port); });
  if (nics.empty() && !scan->ports.empty()) {
    throw Error(ncclInvalidUsage, fmt::format("NCCL_IB_HCA={} matches no RDMA port on {}. {} Name one of those, or "
                                              "unset the variable.",
                                              hcaList, shortHostName(), scan->describe()));
  }

  const auto isIdle = [](const Nic& nic) { return nic.attributes.state != IBV_PORT_ACTIVE; };
  const char* remedy = "Check the cable, and the subnet manager (InfiniBand) or that the interface is up (RoCE).";
  if (std::ranges::all_of(nics, isIdle)) {
    throw Error(ncclSystemError, fmt::format("No RDMA port{} is active on {}. {} {}",
                                             hcaList.empty() ? "" : " of NCCL_IB_HCA=" + hcaList, shortHostName(),
                                             scan->describe(), remedy));
  }
  for (const Nic& nic : nics) {
    if (!isIdle(nic)) continue;
    const std::string text = fmt::format("{} is {}, so it is left out.", nic.name(), stateOf(nic.attributes));
    list.spellsOut(nic.hca->name()) ? logWarning(fmt::format("NET/IB : {} {}", text, remedy)) : logIb("{}", text);
  }
  std::erase_if(nics, isIdle);
  nics.resize(std::min(nics.size(), kMaxNics));
  return nics;
}

void configure(Nic& nic, const Options& options) {
  const std::string port = fmt::format("{} on {}", nic.name(), shortHostName());
  if (options.pkeyIndex >= nic.attributes.pkey_tbl_len) {
    throw Error(ncclInvalidUsage, fmt::format("NCCL_IB_PKEY={} is beyond the table of {}, whose last entry is {}. Give "
                                              "the index of the partition key, not the key itself.",
                                              options.pkeyIndex, port, nic.attributes.pkey_tbl_len - 1));
  }
  const GidTable table = nic.hca->queryGids(nic.port);
  nic.gid = nic.isRoce() ? chooseRoceGid(table, options.gid, port) : chooseInfinibandGid(table, port);
}

std::vector<Nic> configureAll(const std::vector<Nic>& nics, Options& options, const std::string& hcaList) {
  ConfiguredPorts ports = configureEach(nics, options);
  while (ports.usable.empty()) {
    const auto [nic, error] = ports.refused.front();
    if (options.pkeyIndex != 0 && options.pkeyIndex >= nic.attributes.pkey_tbl_len) {
      options.pkeyIndex = 0;
    } else if (std::exchange(options.gid.index, -1) < 0) {
      throw Error(error);
    }
    options.corrections.push_back(fmt::format("{} No port suits the value, so it is ignored.", error.what()));
    ports = configureEach(nics, options);
  }
  const PortList list(hcaList);
  for (const auto& [nic, error] : ports.refused) {
    const std::string text = fmt::format("{} is left out. {}", nic.name(), error.what());
    list.spellsOut(nic.hca->name()) ? logWarning("NET/IB : " + text) : logIb("{}", text);
  }
  if (options.gid.index < 0) leaveOutUnaddressed(ports.usable, list);
  return ports.usable;
}

Nic refreshed(Nic nic, const Options& options) {
  nic.attributes = nic.hca->queryPort(nic.port);
  const std::optional<ibv_gid_entry> now = nic.hca->queryGid(nic.port, static_cast<int>(nic.gid.gid_index));
  if (!now || now->gid_type != nic.gid.gid_type || std::memcmp(&now->gid, &nic.gid.gid, sizeof(ibv_gid)) != 0)
    configure(nic, options);
  return nic;
}

}  // namespace tutti::ib
