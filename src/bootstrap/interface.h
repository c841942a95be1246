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

// Chooses the interfaces for data: all that the options select, with one address each. If there is none, it throws an
// error that lists the machine's interfaces.
std::vector<Interface> chooseInterfaces(const std::vector<Interface>& interfaces, const InterfaceOptions& options);

// Chooses the interface for the bootstrap: the one on NCCL_COMM_ID's subnet, whatever NCCL_SOCKET_IFNAME says, or else
// the first of chooseInterfaces().
Interface chooseInterface(const std::vector<Interface>& interfaces, const InterfaceOptions& options);

}  // namespace tutti
