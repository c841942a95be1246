// Makes the sockets of one connection: the receiver listens, and the sender dials it and presents its token.
#pragma once

#include <chrono>
#include <stop_token>
#include <string>
#include <vector>

#include "base/posix.h"
#include "bootstrap/interface.h"

namespace tutti {

// The receiver's handle.
struct SocketHandle {
  Address address;
  uint64_t token;
  uint32_t sockets;
};

// The two ends, as this one knows them, and how long it waits for the other.
struct SocketRoute {
  Interface local;
  std::string peerName;
  std::chrono::seconds timeout;
};

// The peer's kernel answers, so this waits for no call of the peer's.
std::vector<FileDescriptor> connectSockets(const SocketHandle& handle, const SocketRoute& route,
                                           const std::stop_token& stop);

class SocketListener {
 public:
  SocketListener(const Address& local, uint32_t sockets);
  SocketListener(const SocketListener&) = delete;
  ~SocketListener();

  const SocketHandle& handle() const { return handle_; }

  // The sockets, in the order in which dial() gave them. Callers that do not present the token are dropped.
  std::vector<FileDescriptor> accept(const SocketRoute& route, const std::stop_token& stop) const;

 private:
  FileDescriptor socket_;
  SocketHandle handle_;
};

}  // namespace tutti
