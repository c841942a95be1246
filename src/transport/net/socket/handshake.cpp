#include "transport/net/socket/handshake.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <span>

#include "base/log.h"
#include "base/process.h"
#include "base/retry.h"
#include "bootstrap/keepalive.h"
#include "bootstrap/reachability.h"

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kStopCheckMilliseconds = 10;
// Connections that never send a handshake must not use up the process's descriptors. Beyond this many, the oldest goes.
constexpr size_t kMaxUnauthenticated = 128;
constexpr const char* kRemedy =
    "Set NCCL_SOCKET_IFNAME on each machine to interfaces that the others can reach, and let TCP between them through "
    "any firewall.";

// The fixed frame that opens each socket: the listener's token, and the socket's index within the connection.
struct SocketHandshake {
  uint64_t token;
  uint64_t socket;
};

// Accepted sockets inherit TCP_NODELAY.
FileDescriptor openTcpSocket(const Address& address) {
  FileDescriptor tcp(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (!tcp || setsockopt(tcp.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
    throw systemError("open a socket");
  }
  keepAlive(tcp.get());
  return tcp;
}

// Waits until one of the sockets is ready. Returns false if the deadline passes first.
bool awaitAny(std::span<pollfd> sockets, Clock::time_point deadline, const std::stop_token& stop) {
  while (Clock::now() < deadline) {
    if (stop.stop_requested()) throw abortedError();
    if (poll(sockets.data(), sockets.size(), kStopCheckMilliseconds) > 0) return true;
  }
  return false;
}

// Gives 0, or the errno of the failure.
int connectAndHandshake(int socket, const Address& to, const SocketHandshake& handshake, Clock::time_point deadline,
                        const std::stop_token& stop) {
  if (connect(socket, to.data(), to.size()) != 0 && errno != EINPROGRESS) return errno;
  pollfd writable{socket, POLLOUT};
  if (!awaitAny({&writable, 1}, deadline, stop)) return ETIMEDOUT;
  // If the connect has failed, send() reports why. Otherwise the socket's buffer is empty, and takes the whole
  // handshake.
  return send(socket, &handshake, sizeof handshake, MSG_NOSIGNAL) < 0 ? errno : 0;
}

Error unreachable(const Address& address, const SocketRoute& route, int number) {
  const bool refused = number == ECONNREFUSED || number == ECONNRESET;
  const Error failure = socketError(fmt::format("connect to {} at {} from {}:{} on {}", route.peerName, address.text(),
                                                route.local.name, route.local.address.host(), shortHostName()),
                                    number);
  return {refused ? ncclRemoteError : ncclSystemError,
          fmt::format("{} {}{}", failure.what(),
                      refused ? "That rank has gone, or the address leads elsewhere from here. " : "", kRemedy)};
}

}  // namespace

std::vector<FileDescriptor> connectSockets(const SocketHandle& handle, const SocketRoute& route,
                                           const std::stop_token& stop) {
  // The socket is not bound: the routing table knows best which of our interfaces leads to the peer's.
  const Address address = handle.address.seenFrom(route.local.address);
  const Clock::time_point deadline = Clock::now() + route.timeout;
  std::vector<FileDescriptor> sockets;
  for (uint32_t index = 0; index < handle.sockets; ++index) {
    FileDescriptor& socket = sockets.emplace_back();
    for (Retry retry(deadline);;) {
      socket = openTcpSocket(address);
      const int number = connectAndHandshake(socket.get(), address, {handle.token, index}, deadline, stop);
      if (number == 0) break;
      if (!isTransient({number, std::generic_category()}) || !retry.pause(stop))
        throw unreachable(address, route, number);
    }
  }
  return sockets;
}

// An accepted socket whose handshake has not yet arrived in full.
struct SocketListener::Client {
  FileDescriptor socket;
  SocketHandshake handshake{};
  size_t received = 0;

  // Reads no further than the handshake, since data follows it. Closes the socket if the other end has.
  void readHandshake() {
    const ssize_t got =
        recv(socket.get(), reinterpret_cast<char*>(&handshake) + received, sizeof handshake - received, 0);
    if (got > 0) {
      received += got;
    } else if (got == 0 || errno != EAGAIN) {
      socket = FileDescriptor();
    }
  }
};

SocketListener::SocketListener(const Address& local) : socket_(openTcpSocket(local)) {
  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (bind(socket_.get(), local.data(), local.size()) != 0 || listen(socket_.get(), SOMAXCONN) != 0 ||
      getsockname(socket_.get(), bound, &size) != 0) {
    const int number = errno;
    throw socketError("listen on " + local.host(), number);
  }
  address_ = Address(bound);
}

// A forked child may hold the descriptor too. shutdown() stops the listening for both, which close() alone would not.
SocketListener::~SocketListener() { shutdown(socket_.get(), SHUT_RDWR); }

SocketHandle SocketListener::expect(uint32_t sockets) {
  const SocketHandle handle{address_, randomToken(), sockets};
  expected_[handle.token].resize(sockets);
  promised_ += sockets;
  return handle;
}

std::vector<FileDescriptor> SocketListener::accept(const SocketHandle& handle, const SocketRoute& route,
                                                   const std::stop_token& stop) {
  const Clock::time_point deadline = Clock::now() + route.timeout;
  while (!std::ranges::all_of(expected_.at(handle.token), &FileDescriptor::operator bool)) {
    std::vector<pollfd> readable = {{socket_.get(), POLLIN}};
    for (const Client& client : clients_) readable.push_back({client.socket.get(), POLLIN});
    if (!awaitAny(readable, deadline, stop)) {
      throw Error(ncclSystemError,
                  fmt::format("The connection of {} did not arrive at {}:{} on {} within {} s. {}", route.peerName,
                              route.local.name, address_.text(), shortHostName(), route.timeout.count(), kRemedy));
    }
    acceptOne();
    readHandshakes();
  }
  return std::move(expected_.extract(handle.token).mapped());
}

void SocketListener::acceptOne() {
  FileDescriptor socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    if (errno == EMFILE || errno == ENFILE) throw systemError("accept a socket");
    return;  // No connection is pending, or it has already been reset.
  }
  if (clients_.size() == kMaxUnauthenticated) clients_.erase(clients_.begin());
  clients_.push_back({std::move(socket)});
}

void SocketListener::readHandshakes() {
  for (Client& client : clients_) {
    client.readHandshake();
    if (client.received < sizeof(SocketHandshake)) continue;
    const auto connection = expected_.find(client.handshake.token);
    if (connection != expected_.end() && client.handshake.socket < connection->second.size()) {
      connection->second[client.handshake.socket] = std::move(client.socket);
    } else {
      logInfo(Subsystem::net, "NET/Socket : Dropped a connection at {} with the wrong token", address_.text());
      client.socket = FileDescriptor();
    }
  }
  std::erase_if(clients_, [](const Client& client) { return !client.socket; });
}

}  // namespace tutti
