#include "transport/net/socket/stream_thread.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/process.h"

namespace tutti {
namespace {

// The events are edge-triggered, so a stream that has nothing to do does not wake the thread.
constexpr uint32_t kStreamEvents = EPOLLIN | EPOLLOUT | EPOLLET;

}  // namespace

StreamThread::StreamThread() : epoll_(epoll_create1(EPOLL_CLOEXEC)), stopSignal_(eventfd(0, EFD_CLOEXEC)) {
  if (!epoll_ || !stopSignal_) throw systemError("set up a thread for NCCL_SOCKET_NTHREADS");
  watch(EPOLL_CTL_ADD, stopSignal_.get(), EPOLLIN);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void StreamThread::adopt(SocketStream& stream) {
  const std::scoped_lock lock(mutex_);
  watch(EPOLL_CTL_ADD, stream.descriptor(), kStreamEvents);
  streams_[stream.descriptor()] = &stream;
}

// EPOLL_CTL_MOD re-arms the edge trigger, so epoll reports the socket's present state again. A receiver's socket is
// always writable, so the thread wakes even if the message is already in the stream's read-ahead buffer.
void StreamThread::wake(const SocketStream& stream) { watch(EPOLL_CTL_MOD, stream.descriptor(), kStreamEvents); }

void StreamThread::forget(const SocketStream& stream) {
  const std::scoped_lock lock(mutex_);
  streams_.erase(stream.descriptor());
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, stream.descriptor(), nullptr);
}

void StreamThread::watch(int operation, int descriptor, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = descriptor}};
  if (epoll_ctl(epoll_.get(), operation, descriptor, &event) != 0) throw systemError("watch a socket");
}

void StreamThread::run(const std::stop_token& stop) {
  beginLibraryThread("tutti-socket");
  const std::stop_callback signalStop(stop, [this] { eventfd_write(stopSignal_.get(), 1); });
  std::array<epoll_event, 64> events{};
  while (!stop.stop_requested()) {
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
    const std::scoped_lock lock(mutex_);
    for (int index = 0; index < count; ++index) {
      const int descriptor = events[index].data.fd;
      const auto found = streams_.find(descriptor);
      // With edge triggering, the next event comes only after the socket has returned EAGAIN, so go on until it does.
      while (found != streams_.end() && found->second->advance()) {
      }
    }
  }
}

}  // namespace tutti
