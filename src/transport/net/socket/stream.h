// Carries messages one way over one TCP socket, and never waits.
//
// Messages travel in *frames*: a header with the sizes of those that were queued at the time, and then their bytes.
// So one system call writes a whole frame, and a receiver that has the header reads the rest straight into its slots.
// The receiver never writes. Nothing is then unread when a sender exits, so its kernel still delivers what it took.
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fork.h"
#include "base/posix.h"
#include "transport/link.h"

namespace tutti {

// One thread posts and asks for results. It, or one other thread, calls advance().
class SocketStream {
 public:
  SocketStream(FileDescriptor socket, bool sends, std::string peerName);
  ~SocketStream();

  int descriptor() const { return socket_.get(); }

  // As in Connection.
  void post(std::span<std::byte> memory);
  uint64_t completed() const { return completed_.load(std::memory_order_acquire); }
  // Once this is not null, completed() is final.
  const Error* failure() const { return failed_.load(std::memory_order_acquire) ? &*failure_ : nullptr; }

  // Moves what the socket takes or has, and says whether that was anything.
  bool advance();

 private:
  // The places of the stream's next bytes: at most a header or the stash, and a frame's messages.
  struct Pieces {
    std::array<iovec, kSlots + 1> list{};
    size_t count = 0;
    size_t bytes = 0;

    void add(std::span<std::byte> piece);
  };

  bool send();
  bool receive();
  void copyFromReadAhead();

  void beginFrame();
  size_t sizeOf(uint64_t message) const { return header_[message - frameBegin_]; }
  Pieces restOfFrame();
  void markMoved(size_t bytes);
  size_t transfer(Pieces& pieces);

  FileDescriptor socket_;
  ClosedInChildren guard_{socket_.get()};
  bool sends_;
  std::string peerName_;

  // Releasing a count hands over the posts that it counts, and their memory, to the other thread.
  std::array<std::span<std::byte>, kSlots> posts_;
  std::atomic<uint64_t> posted_ = 0;
  std::atomic<uint64_t> completed_ = 0;
  std::optional<Error> failure_;
  std::atomic<bool> failed_ = false;

  // The current frame. Its messages are numbered from frameBegin_ up to frameEnd_.
  std::array<uint32_t, kSlots> header_{};  // Sizes, and then zeros.
  size_t headerMoved_ = 0;
  uint64_t frameBegin_ = 0;
  uint64_t frameEnd_ = 0;
  size_t messageMoved_ = 0;

  // Bytes whose place is not yet known are read into the stash, so that a small frame takes one system call.
  std::vector<std::byte> readAhead_;
  std::span<std::byte> buffered_;
  uint32_t reads_ = 0;
};

}  // namespace tutti
