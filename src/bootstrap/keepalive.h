// Makes TCP notice a machine that has vanished without closing its connections.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace tutti {

// Turns on TCP keepalive, so that the connection fails after five minutes without an answer. A slow or stopped process
// is not affected, since its kernel answers the probes. Accepted sockets inherit this from their listener.
inline void keepAlive(int socket) {
  const auto set = [&](int level, int name, int value) { setsockopt(socket, level, name, &value, sizeof value); };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 120);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 15);
  set(IPPROTO_TCP, TCP_KEEPCNT, 12);
}

}  // namespace tutti
