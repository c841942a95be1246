// A thread that advances streams, and sleeps while none of them can move. NCCL_SOCKET_NTHREADS asks for these.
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
  // Follows each post.
  void wake(const SocketStream& stream);
  // The thread does not touch the stream after this.
  void forget(const SocketStream& stream);

 private:
  void watch(int operation, int descriptor, uint32_t events);
  void run(const std::stop_token& stop);

  FileDescriptor epoll_;
  FileDescriptor stopSignal_;
  std::mutex mutex_;
  std::map<int, SocketStream*> streams_;  // By descriptor, since an event may outlive its stream.
  std::jthread thread_;
};

}  // namespace tutti
