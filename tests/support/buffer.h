// A buffer for the library to work on, with its workspace's guard bytes on both sides.
#pragma once

#include "support/numbers.h"
#include "support/workspace.h"

namespace test {

// What a buffer holds where the library has yet to write.
inline constexpr uint8_t kPoison = 0xa5;

class Buffer {
 public:
  // `misalignment` is the distance in bytes from a 256-byte boundary.
  Buffer(Workspace& workspace, const Bytes& contents, size_t misalignment = 0);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  uint8_t* data() const { return block_ + start_; }
  size_t size() const { return size_; }

  void write(const Bytes& contents);
  // Ends the test if a guard has changed. `what` names the buffer in that message.
  Bytes read(const char* what = "A buffer") const;

 private:
  size_t blockSize() const;
  void trapGuardAccess(bool trap) const;

  Workspace& workspace_;
  size_t start_;
  size_t size_;
  uint8_t* block_;
};

}  // namespace test
