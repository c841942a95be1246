#include "bootstrap/interface.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <memory>
#include <set>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"

namespace tutti {
namespace {

// Selects all interfaces but those that reach only this machine.
constexpr const char* kAllButLocal = "^docker,lo,virbr";

// Keeps the system's order, except that link-local addresses and IPv6's loopback go last, since few peers can reach
// them.
std::vector<Interface> bestAddressesFirst(std::vector<Interface> interfaces, int family) {
  std::erase_if(interfaces,
                [&](const Interface& each) { return family != AF_UNSPEC && each.address.family() != family; });
  std::ranges::stable_sort(interfaces, {}, [](const Interface& each) {
    return each.address.isV6Loopback() ? 2 : int{!each.address.isRoutable() && !each.address.isLoopback()};
  });
  return interfaces;
}

bool leadsToCommId(const Interface& interface, const InterfaceOptions& options) {
  return options.commId && interface.address.sharesSubnet(*options.commId, interface.netmask);
}

Error nothingMatches(const std::vector<Interface>& interfaces, const InterfaceOptions& options) {
  std::vector<std::string> found;
  found.reserve(interfaces.size());
  for (const Interface& interface : interfaces) found.push_back(interface.name + " " + interface.address.host());
  const std::string family =
      options.family == AF_UNSPEC
          ? ""
          : fmt::format(" with NCCL_SOCKET_FAMILY={}", options.family == AF_INET ? "AF_INET" : "AF_INET6");
  const std::string subject = options.names.empty() ? "There is" : "NCCL_SOCKET_IFNAME=" + options.names + " matches";
  return {ncclInvalidUsage, fmt::format("{} no interface{} on {}. It has: {}.", subject, family, shortHostName(),
                                        found.empty() ? "none running" : fmt::to_string(fmt::join(found, ", ")))};
}

}  // namespace

std::vector<Interface> listInterfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw systemError("list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    interfaces.push_back({entry->ifa_name, Address(entry->ifa_addr), Address(entry->ifa_netmask)});
  }
  return interfaces;
}

InterfaceOptions InterfaceOptions::from(const Settings& settings) {
  InterfaceOptions options{settings.text("NCCL_SOCKET_IFNAME")};
  if (options.names.size() == 1) options.names.clear();  // NCCL too ignores a value of one character.
  const std::string family = settings.text("NCCL_SOCKET_FAMILY");
  if (equalsIgnoringCase(family, "AF_INET")) options.family = AF_INET;
  if (equalsIgnoringCase(family, "AF_INET6")) options.family = AF_INET6;
  if (const std::string id = settings.text("NCCL_COMM_ID"); !id.empty())
    options.commId = Address::parse(id, options.family);
  return options;
}

std::vector<Interface> chooseInterfaces(const std::vector<Interface>& interfaces, const InterfaceOptions& options) {
  const std::vector<Interface> usable = bestAddressesFirst(interfaces, options.family);
  std::vector<Interface> chosen;
  const auto orElse = [&](const auto& selects) {
    if (!chosen.empty()) return;
    for (const Interface& each : usable) {
      const bool isNew = std::ranges::find(chosen, each.name, &Interface::name) == chosen.end();
      if (isNew && selects(each) && chosen.size() < kMaxInterfaces) chosen.push_back(each);
    }
  };
  const auto named = [](std::string_view names) {
    return [list = NameList(names)](const Interface& each) { return list.selects(each.name); };
  };
  const auto routable = [&](std::string_view names) {
    return [isNamed = named(names)](const Interface& each) { return isNamed(each) && each.address.isRoutable(); };
  };
  if (!options.names.empty()) {
    if (options.isAutomatic()) orElse(routable(options.names));
    orElse(named(options.names));
  } else {
    // The first group that is not empty wins: IP over InfiniBand, the subnet of NCCL_COMM_ID, any physical interface,
    // those with only a link-local address, and last the virtual ones.
    orElse(routable("ib"));
    orElse([&](const Interface& each) { return leadsToCommId(each, options); });
    orElse(routable(kAllButLocal));
    for (const char* names : {"ib", kAllButLocal, "docker", "lo", "virbr"}) orElse(named(names));
  }
  if (chosen.empty()) throw nothingMatches(interfaces, options);
  return chosen;
}

Interface chooseInterface(const std::vector<Interface>& interfaces, const InterfaceOptions& options) {
  for (const Interface& each : bestAddressesFirst(interfaces, options.family)) {
    if (leadsToCommId(each, options)) return each;
  }
  return chooseInterfaces(interfaces, options).front();
}

Interface chooseInterface(const std::vector<Interface>& interfaces, const InterfaceOptions& options,
                          const std::optional<Address>& source) {
  if (source && source->isRoutable() && options.isAutomatic()) {
    for (const Interface& each : bestAddressesFirst(interfaces, options.family)) {
      if (each.address.isSameHost(*source) && options.allows(each.name)) return each;
    }
  }
  return chooseInterface(interfaces, options);
}

std::vector<Address> addressesToPublish(const std::vector<Interface>& interfaces, const InterfaceOptions& options) {
  const Interface first = chooseInterface(interfaces, options);
  std::vector<Address> addresses = {first.address};
  if (!options.isAutomatic() || !first.address.isRoutable()) return addresses;
  std::set<std::string> names = {first.name};
  for (const Interface& each : bestAddressesFirst(interfaces, first.address.family())) {
    const bool isAllowed = options.allows(each.name) && NameList(kAllButLocal).selects(each.name);
    if (isAllowed && each.address.isRoutable() && names.insert(each.name).second) addresses.push_back(each.address);
  }
  return addresses;
}

}  // namespace tutti
