// Opens the TCP sockets of one data connection. The receiver gives out a port and a random token, and the sender
// connects each socket to that port and presents the token.
#pragma once

#include <chrono>
#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include "base/posix.h"
#include "bootstrap/interface.h"

namespace tutti {

// The receiver's handle, which travels as a fixed frame.
struct SocketHandle {
  Address address;
  uint64_t token;
  uint32_t sockets;
};

// Our interface and the peer's name, for error messages, and how long to wait for the peer.
struct SocketRoute {
  Interface local;
  std::string peerName;
  std::chrono::seconds timeout;
};

// Connects the sender's sockets. The peer's kernel completes the TCP handshake, so this does not wait for accept().
std::vector<FileDescriptor> connectSockets(const SocketHandle& handle, const SocketRoute& route,
                                           const std::stop_token& stop);

// A listening port. Connections that are being made at the same time share one, because a machine has too few ports to
// give one to each connection of a large AlltoAll.
class SocketListener {
 public:
  // A sender connects before the receiver accepts, so all must fit in the listen queue. It was 128 before Linux 5.4.
  static constexpr uint32_t kMaxSockets = 64;

  explicit SocketListener(const Address& local);
  SocketListener(const SocketListener&) = delete;
  ~SocketListener();

  const Address& address() const { return address_; }
  bool hasRoomFor(uint32_t sockets) const { return promised_ + sockets <= kMaxSockets; }
  // Returns the handle for a new connection of so many sockets.
  SocketHandle expect(uint32_t sockets);

  // Returns the sockets of that connection, in the order in which connectSockets() made them. Clients that present no
  // known token are dropped.
  std::vector<FileDescriptor> accept(const SocketHandle& handle, const SocketRoute& route, const std::stop_token& stop);

 private:
  struct Client;

  void acceptOne();
  void readHandshakes();

  FileDescriptor socket_;
  Address address_;
  uint32_t promised_ = 0;
  std::vector<Client> clients_;                               // Those that have yet to send a whole handshake.
  std::map<uint64_t, std::vector<FileDescriptor>> expected_;  // By token.
};

}  // namespace tutti
