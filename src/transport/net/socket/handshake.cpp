#include "transport/net/socket/handshake.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <deque>
#include <span>

#include "base/log.h"
#include "base/process.h"
#include "bootstrap/keepalive.h"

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

// An accepted socket whose handshake has not yet arrived in full.
struct UnauthenticatedSocket {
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
  const Error failure = systemError(fmt::format("connect to {} at {} from {}:{} on {}", route.peerName, address.text(),
                                                route.local.name, route.local.address.host(), shortHostName()),
                                    number);
  return {refused ? ncclRemoteError : ncclSystemError,
          fmt::format("{} {}{}", failure.what(),
                      refused ? "That rank has gone, or the address leads elsewhere from here. " : "", kRemedy)};
}

void acceptOne(int listener, std::deque<UnauthenticatedSocket>& clients) {
  FileDescriptor socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    if (errno == EMFILE || errno == ENFILE) throw systemError("accept a socket");
    return;  // No connection is pending, or it has already been reset.
  }
  if (clients.size() == kMaxUnauthenticated) clients.pop_front();
  clients.push_back({std::move(socket)});
}

}  // namespace

std::vector<FileDescriptor> connectSockets(const SocketHandle& handle, const SocketRoute& route,
                                           const std::stop_token& stop) {
  // The socket is not bound: the routing table knows best which of our interfaces leads to the peer's.
  const Address address = handle.address.seenFrom(route.local.address);
  const Clock::time_point deadline = Clock::now() + route.timeout;
  std::vector<FileDescriptor> sockets;
  for (uint32_t index = 0; index < handle.sockets; ++index) {
    const int socket = sockets.emplace_back(openTcpSocket(address)).get();
    if (const int number = connectAndHandshake(socket, address, {handle.token, index}, deadline, stop)) {
      throw unreachable(address, route, number);
    }
  }
  return sockets;
}

SocketListener::SocketListener(const Address& local, uint32_t sockets) : socket_(openTcpSocket(local)) {
  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (bind(socket_.get(), local.data(), local.size()) != 0 || listen(socket_.get(), SOMAXCONN) != 0 ||
      getsockname(socket_.get(), bound, &size) != 0) {
    const int number = errno;
    throw systemError("listen on " + local.host(), number);
  }
  handle_ = {Address(bound), randomToken(), sockets};
}

// A forked child may hold the descriptor too. shutdown() stops the listening for both, which close() alone would not.
SocketListener::~SocketListener() { shutdown(socket_.get(), SHUT_RDWR); }

std::vector<FileDescriptor> SocketListener::accept(const SocketRoute& route, const std::stop_token& stop) const {
  const Clock::time_point deadline = Clock::now() + route.timeout;
  std::vector<FileDescriptor> sockets(handle_.sockets);
  std::deque<UnauthenticatedSocket> clients;
  while (!std::ranges::all_of(sockets, &FileDescriptor::operator bool)) {
    std::vector<pollfd> readable = {{socket_.get(), POLLIN}};
    for (const UnauthenticatedSocket& client : clients) readable.push_back({client.socket.get(), POLLIN});
    if (!awaitAny(readable, deadline, stop)) {
      throw Error(ncclSystemError, fmt::format("The connection of {} did not arrive at {}:{} on {} within {} s. {}",
                                               route.peerName, route.local.name, handle_.address.text(),
                                               shortHostName(), route.timeout.count(), kRemedy));
    }
    acceptOne(socket_.get(), clients);
    for (UnauthenticatedSocket& client : clients) {
      client.readHandshake();
      if (client.received < sizeof(SocketHandshake)) continue;
      if (client.handshake.token == handle_.token && client.handshake.socket < sockets.size()) {
        sockets[client.handshake.socket] = std::move(client.socket);
      } else {
        logInfo(Subsystem::net, "NET/Socket : Dropped a connection at {} with the wrong token", handle_.address.text());
        client.socket = FileDescriptor();
      }
    }
    std::erase_if(clients, [](const UnauthenticatedSocket& client) { return !client.socket; });
  }
  return sockets;
}

}  // namespace tutti
