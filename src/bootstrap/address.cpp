#include "bootstrap/address.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace tutti {

Address::Address(const sockaddr* address) {
  std::memcpy(&v6_, address, address->sa_family == AF_INET ? sizeof v4_ : sizeof v6_);
}

Address Address::parse(const std::string& text, int family) {
  const auto malformed = [&](const std::string& why) {
    return Error(ncclInvalidArgument,
                 fmt::format("NCCL_COMM_ID={} {}. Write ipv4:port, host:port or [ipv6]:port.", text, why));
  };
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) throw malformed("has no port");
  const std::string port = text.substr(colon + 1);
  uint16_t number = 0;
  const std::from_chars_result read = std::from_chars(port.data(), port.data() + port.size(), number);
  if (number == 0 || read.ptr != port.data() + port.size()) throw malformed("has no port from 1 to 65535");

  std::string host = text.substr(0, colon);
  addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = family, .ai_socktype = SOCK_STREAM};
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
    hints.ai_flags |= AI_NUMERICHOST;
  } else if (host.empty() || host.find_first_of(":[]") != std::string::npos) {
    throw malformed("has a malformed host");
  }
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), port.c_str(), &hints, &found)) {
    throw malformed(fmt::format("names a host that cannot be resolved ({})", gai_strerror(status)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  return Address(found->ai_addr);
}

Address Address::withPort(int port) const {
  Address changed = *this;
  changed.v6_.sin6_port = htons(port);
  return changed;
}

Address Address::withAnyHost() const {
  Address any = *this;
  std::ranges::fill(any.hostBytes(), '\0');
  return any;
}

std::span<char> Address::hostBytes() {
  if (family() == AF_INET) return {reinterpret_cast<char*>(&v4_.sin_addr), sizeof v4_.sin_addr};
  return {reinterpret_cast<char*>(&v6_.sin6_addr), sizeof v6_.sin6_addr};
}

bool Address::isSameHost(Address other) const {
  Address self = *this;
  return std::ranges::equal(self.hostBytes(), other.hostBytes());
}

bool Address::isRoutable() const {
  constexpr uint32_t kLinkLocalNet = 169 << 8 | 254;
  const bool isV4LinkLocal = family() == AF_INET && ntohl(v4_.sin_addr.s_addr) >> IN_CLASSB_NSHIFT == kLinkLocalNet;
  return !isLoopback() && !isLinkLocal() && !isV4LinkLocal;
}

bool Address::sharesSubnet(const Address& other, const Address& mask) const {
  if (family() != other.family()) return false;
  if (family() == AF_INET) return ((v4_.sin_addr.s_addr ^ other.v4_.sin_addr.s_addr) & mask.v4_.sin_addr.s_addr) == 0;
  for (size_t byte = 0; byte < sizeof(in6_addr); ++byte) {
    const int differs = v6_.sin6_addr.s6_addr[byte] ^ other.v6_.sin6_addr.s6_addr[byte];
    if ((differs & mask.v6_.sin6_addr.s6_addr[byte]) != 0) return false;
  }
  return true;
}

Address Address::seenFrom(const Address& local) const {
  Address seen = *this;
  if (isLinkLocal() && local.isLinkLocal()) seen.v6_.sin6_scope_id = local.v6_.sin6_scope_id;
  return seen;
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(data(), size(), name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return name.data();
}

}  // namespace tutti
