// Chooses the network interfaces on which a rank listens.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/settings/settings.h"
#include "base/text.h"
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

  // Whether the choice is Tutti's, because NCCL_SOCKET_IFNAME is unset or only excludes.
  bool isAutomatic() const { return names.empty() || names[0] == '^'; }
  bool allows(std::string_view name) const { return names.empty() || NameList(names).selects(name); }
};

inline constexpr size_t kMaxInterfaces = 16;

// Chooses the interfaces for data: all that the options select, with one address each. If there is none, it throws an
// error that lists the machine's interfaces.
std::vector<Interface> chooseInterfaces(const std::vector<Interface>& interfaces, const InterfaceOptions& options);

// Chooses the interface for the bootstrap: the one on NCCL_COMM_ID's subnet, whatever NCCL_SOCKET_IFNAME says, or else
// the first of chooseInterfaces().
Interface chooseInterface(const std::vector<Interface>& interfaces, const InterfaceOptions& options);

// The same for a rank whose packets to the bootstrap root leave from `source`. An automatic choice takes that address.
Interface chooseInterface(const std::vector<Interface>& interfaces, const InterfaceOptions& options,
                          const std::optional<Address>& source);

// The addresses to publish for a listener whose peers are not yet known: that of chooseInterface() and, if the choice
// is automatic, one of the same family for each other interface that may lead to another machine.
std::vector<Address> addressesToPublish(const std::vector<Interface>& interfaces, const InterfaceOptions& options);

}  // namespace tutti
