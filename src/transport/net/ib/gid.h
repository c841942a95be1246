// Chooses the GID, the 128-bit address by which other ports know this one. On RoCE it is an IP address.
#pragma once

#include <infiniband/verbs.h>
#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

namespace tutti::ib {

// The entries of a port's table that are not empty.
using GidTable = std::vector<ibv_gid_entry>;

bool isIpv4(const ibv_gid& gid);
bool isLinkLocal(const ibv_gid& gid);
std::string textOf(const ibv_gid& gid);

// A block of addresses. IPv4 ones are mapped into IPv6, as they are in a GID.
struct Subnet {
  // From "address/bits".
  static std::optional<Subnet> parse(const std::string& text);
  bool holds(const ibv_gid& gid) const;

  ibv_gid base;
  int bits;
  std::string text;
};

struct GidOptions {
  int index = -1;               // NCCL_IB_GID_INDEX
  int family = AF_INET;         // NCCL_IB_ADDR_FAMILY
  int roceVersion = 2;          // NCCL_IB_ROCE_VERSION_NUM
  std::optional<Subnet> range;  // NCCL_IB_ADDR_RANGE
};

// These choose an entry of a port's table, and throw if that entry is empty. `port` names the port in messages.
ibv_gid_entry chooseRoceGid(const GidTable& table, const GidOptions& options, const std::string& port);
ibv_gid_entry chooseInfinibandGid(const GidTable& table, const std::string& port);

}  // namespace tutti::ib
