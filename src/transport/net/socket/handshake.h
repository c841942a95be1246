// Opens the TCP sockets of one data connection. The receiver listens on a new port with a random token, and the sender
// connects each socket to it and presents that token.
#pragma once

#include <chrono>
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

class SocketListener {
 public:
  SocketListener(const Address& local, uint32_t sockets);
  SocketListener(const SocketListener&) = delete;
  ~SocketListener();

  const SocketHandle& handle() const { return handle_; }

  // Returns the sockets in the order in which connectSockets() made them. Connections that do not present the token are
  // dropped.
  std::vector<FileDescriptor> accept(const SocketRoute& route, const std::stop_token& stop) const;

 private:
  FileDescriptor socket_;
  SocketHandle handle_;
};

}  // namespace tutti
