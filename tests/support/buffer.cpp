#include "support/buffer.h"

#include <algorithm>

#include "support/check.h"
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace test {
namespace {

constexpr uint8_t kGuard = 0x3c;

}  // namespace

Buffer::Buffer(Workspace& workspace, const Bytes& contents, size_t misalignment)
    : workspace_(workspace),
      start_(workspace.guardBytes() + misalignment),
      size_(contents.size()),
      block_(workspace.take(blockSize())) {
  write(contents);
}

Buffer::~Buffer() {
  trapGuardAccess(false);
  workspace_.giveBack(block_);
}

size_t Buffer::blockSize() const { return start_ + size_ + workspace_.guardBytes(); }

// Under AddressSanitizer the guards catch reads too.
void Buffer::trapGuardAccess([[maybe_unused]] bool trap) const {
#ifdef __SANITIZE_ADDRESS__
  if (onGpu()) return;
  if (!trap) return __asan_unpoison_memory_region(block_, blockSize());
  __asan_poison_memory_region(block_, start_);
  __asan_poison_memory_region(data() + size_, workspace_.guardBytes());
#endif
}

void Buffer::write(const Bytes& contents) {
  Bytes image(blockSize(), kGuard);
  std::copy(contents.begin(), contents.end(), image.data() + start_);
  trapGuardAccess(false);
  workspace_.upload(block_, image);
  trapGuardAccess(true);
}

Bytes Buffer::read(const char* what) const {
  Bytes image(blockSize());
  trapGuardAccess(false);
  workspace_.download(image, block_);
  trapGuardAccess(true);
  const auto intact = [](uint8_t byte) { return byte == kGuard; };
  uint8_t* contents = image.data() + start_;
  if (!std::all_of(image.data(), contents, intact)) fail(concat(what, " was written before its start"));
  if (!std::all_of(contents + size_, image.data() + image.size(), intact)) {
    fail(concat(what, " was written past its end"));
  }
  return {contents, contents + size_};
}

}  // namespace test
