// Chooses the network interfaces on which a rank listens.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/settings/settings.h"
#include "bootstrap/address.h"

namespace tutti {

// One address of a running interface.
struct Interface {
  std::string name;
  Address address;
  Address netmask;
};

std::vector<Interface> listInterfaces();

struct InterfaceOptions {
  std::string names;              // NCCL_SOCKET_IFNAME
  int family = AF_UNSPEC;         // NCCL_SOCKET_FAMILY
  std::optional<Address> commId;  // NCCL_COMM_ID

  static InterfaceOptions from(const Settings& settings);
};

inline constexpr size_t kMaxInterfaces = 16;

// For data: every interface that is wanted, with one address each. Throws if none will do, listing those that there
// are.
std::vector<Interface> chooseInterfaces(const std::vector<Interface>& interfaces, const InterfaceOptions& options);

// For the bootstrap: the interface on NCCL_COMM_ID's subnet, whatever the names say, or else the first of the above.
Interface chooseInterface(const std::vector<Interface>& interfaces, const InterfaceOptions& options);

}  // namespace tutti
