// An IPv4 or IPv6 address with a port. It holds no pointer, so it can be copied into a unique id or a message.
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
  Address withPort(int port) const;
  Address withAnyPort() const { return withPort(0); }
  // The wildcard address of the same family, with the same port.
  Address withAnyHost() const;

  // The 4 or 16 bytes of the address without its port.
  std::span<char> hostBytes();
  bool isSameHost(Address other) const;

  bool isLinkLocal() const { return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&v6_.sin6_addr); }
  bool isV6Loopback() const { return family() == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&v6_.sin6_addr); }
  bool isLoopback() const {
    return isV6Loopback() || (family() == AF_INET && ntohl(v4_.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
  }
  // A link-local address is one that an interface gives itself when it has been given none.
  bool isRoutable() const;
  bool sharesSubnet(const Address& other, const Address& mask) const;

  // Returns this address in the form in which we can connect to it. An IPv6 link-local address is valid only together
  // with the index of an interface of this machine, so it takes the scope id of `local`.
  Address seenFrom(const Address& local) const;

  // The numeric address, and the same with its port in NCCL's form: "10.0.0.1<5000>".
  std::string host() const;
  std::string text() const { return host() + "<" + std::to_string(port()) + ">"; }

  friend auto wireFields(Address& self) {
    return std::tuple(std::span(reinterpret_cast<char*>(&self.v6_), sizeof self.v6_));
  }

 private:
  // Both structures have the family and the port at the same offsets, so those are always read through v6_.
  union {
    sockaddr_in6 v6_{};
    sockaddr_in v4_;
  };
};

}  // namespace tutti
