// An IPv4 or IPv6 address with a port, as plain bytes that can travel in an id or a message.
#pragma once

#include <netinet/in.h>

#include <span>
#include <string>
#include <tuple>

namespace tutti {

class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr* address);

  // Reads NCCL_COMM_ID's forms: ipv4:port, host:port and [ipv6]:port. `family` may be AF_UNSPEC.
  static Address parse(const std::string& text, int family);

  int family() const { return v6_.sin6_family; }
  const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&v6_); }
  socklen_t size() const { return family() == AF_INET ? sizeof v4_ : sizeof v6_; }
  int port() const { return ntohs(v6_.sin6_port); }
  Address withAnyPort() const;

  bool isLinkLocal() const { return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&v6_.sin6_addr); }
  bool isV6Loopback() const { return family() == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&v6_.sin6_addr); }
  bool sharesSubnet(const Address& other, const Address& mask) const;

  // A link-local address means something only together with one of our own interfaces: that of `local`.
  Address seenFrom(const Address& local) const;

  std::string host() const;
  std::string text() const { return host() + "<" + std::to_string(port()) + ">"; }

  friend auto wireFields(Address& self) {
    return std::tuple(std::span(reinterpret_cast<char*>(&self.v6_), sizeof self.v6_));
  }

 private:
  // The two structures agree on where the family and the port are.
  union {
    sockaddr_in6 v6_{};
    sockaddr_in v4_;
  };
};

}  // namespace tutti
