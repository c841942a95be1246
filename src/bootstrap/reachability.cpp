#include "bootstrap/reachability.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/posix.h"
#include "base/retry.h"
#include "bootstrap/interface.h"

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Connects to all at once, and gives each one's errno or 0. It waits until the deadline, or for `grace` after the first
// has accepted.
std::vector<int> connectToEach(const std::vector<Address>& addresses, Clock::time_point deadline, Clock::duration grace,
                               const std::stop_token& stop) {
  std::vector<int> errors;
  std::vector<FileDescriptor> sockets;
  std::vector<pollfd> pending;  // poll() skips a negative descriptor.
  for (const Address& address : addresses) {
    const int tcp = sockets.emplace_back(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)).get();
    if (tcp < 0 && (errno == EMFILE || errno == ENFILE)) throw systemError("open a socket");
    const bool hasBegun = connect(tcp, address.data(), address.size()) == 0 || errno == EINPROGRESS;
    errors.push_back(hasBegun ? ETIMEDOUT : errno);
    pending.push_back({.fd = hasBegun ? tcp : -1, .events = POLLOUT});
  }
  while (std::ranges::any_of(pending, [](const pollfd& each) { return each.fd >= 0; }) && Clock::now() < deadline) {
    if (stop.stop_requested()) throw abortedError();
    if (poll(pending.data(), pending.size(), 10) <= 0) continue;
    for (size_t index = 0; index < pending.size(); ++index) {
      if (pending[index].revents == 0) continue;
      socklen_t size = sizeof(int);
      getsockopt(std::exchange(pending[index].fd, -1), SOL_SOCKET, SO_ERROR, &errors[index], &size);
      if (errors[index] == 0) deadline = std::min(deadline, Clock::now() + grace);
    }
  }
  return errors;
}

}  // namespace

std::chrono::seconds connectTime(const Settings& settings) {
  const std::chrono::seconds init(*settings.integer("TUTTI_INIT_TIMEOUT"));
  return init > 0s ? std::min(init, kMaxConnectTime) : kMaxConnectTime;
}

Error socketError(const std::string& action, int number, SourceLine where) {
  Error plain = systemError(action, number, where);
  if (number != EADDRINUSE && number != EADDRNOTAVAIL) return plain;
  return {
      ncclSystemError,
      fmt::format("{} This machine may have run out of TCP ports: widen net.ipv4.ip_local_port_range.", plain.what()),
      where};
}

std::vector<int> probe(const std::vector<Address>& addresses, std::chrono::milliseconds patience,
                       const std::stop_token& stop) {
  return connectToEach(addresses, Clock::now() + patience, patience, stop);
}

std::vector<Address> findReachable(const std::vector<Address>& addresses, std::chrono::milliseconds patience,
                                   const std::stop_token& stop) {
  // Unless the listener is on this machine, an address that both have, such as a container bridge's, leads back here.
  const std::vector<Interface> own = listInterfaces();
  std::vector<Address> remote = addresses;
  std::erase_if(remote, [&](const Address& address) {
    return std::ranges::any_of(own, [&](const Interface& each) { return each.address.isSameHost(address); });
  });
  if (remote.size() <= 1) return remote.empty() ? addresses : remote;

  // A round lasts longer than Linux waits for ARP. Once one address has answered, the others get only a little longer.
  constexpr auto kRound = 4s;
  constexpr auto kGrace = 100ms;
  const Clock::time_point deadline = Clock::now() + patience;
  Retry retry(deadline);
  do {
    const std::vector<int> errors = connectToEach(remote, std::min(deadline, Clock::now() + kRound), kGrace, stop);
    std::vector<Address> reachable;
    for (size_t index = 0; index < remote.size(); ++index) {
      if (errors[index] == 0) reachable.push_back(remote[index]);
    }
    if (!reachable.empty()) return reachable;
    if (std::ranges::any_of(errors, [](int error) { return isTransient({error, std::generic_category()}); })) continue;
    // A refusal tells the caller more than a missing route: the listener has probably gone.
    const auto refused = std::ranges::find(errors, ECONNREFUSED);
    return {remote[refused == errors.end() ? 0 : refused - errors.begin()]};
  } while (retry.pause(stop));
  return {remote[0]};
}

std::optional<Address> sourceAddressFor(const Address& peer) {
  const FileDescriptor udp(socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (connect(udp.get(), peer.data(), peer.size()) != 0 || getsockname(udp.get(), source, &size) != 0)
    return std::nullopt;
  return Address(source).withAnyPort();
}

}  // namespace tutti
