// A helper thread that advances socket streams, and sleeps in epoll while none can move. NCCL_SOCKET_NTHREADS sets how
// many there are.
#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "transport/net/socket/stream.h"

namespace tutti {

class StreamThread {
 public:
  StreamThread();

  void adopt(SocketStream& stream);
  // Call this after each post to the stream.
  void wake(const SocketStream& stream);
  // The thread does not touch the stream after this.
  void forget(const SocketStream& stream);

 private:
  void watch(int operation, int descriptor, uint32_t events);
  void run(const std::stop_token& stop);

  FileDescriptor epoll_;
  FileDescriptor stopSignal_;
  std::mutex mutex_;
  // Events carry a descriptor and not a pointer, because an event may outlive its stream.
  std::map<int, SocketStream*> streams_;
  std::jthread thread_;
};

}  // namespace tutti
