// The device, streams and memory of one rank, on whichever back end the library uses.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <span>

namespace test {

inline constexpr int kMaxRanks = 8;

bool onGpu();

// Allocating, freeing or loading a kernel can wait for the whole GPU, and so for a kernel that waits for this very
// rank. A workspace does all that when it is made, and nothing that it does later waits for another rank's streams.
class Workspace {
 public:
  static constexpr size_t kArenaBytes = size_t{96} << 20;

  // Workspaces are made on first use, by the main thread, and last until releaseAll.
  static Workspace& of(int index);
  static void releaseAll();

  virtual ~Workspace() = default;

  int index() const { return index_; }
  virtual int device() const { return 0; }
  virtual void makeCurrent() const {}
  // Two non-blocking streams. Uploads and downloads use the first, and return when they are done.
  virtual cudaStream_t stream(int /*which*/) const { return nullptr; }
  virtual void wait(cudaStream_t /*stream*/) const {}
  virtual void upload(uint8_t* to, std::span<const uint8_t> from) = 0;
  virtual void download(std::span<uint8_t> to, const uint8_t* from) = 0;

  // Blocks are 256-byte aligned. The arena starts afresh once every block has been given back.
  virtual uint8_t* take(size_t bytes);
  virtual void giveBack(uint8_t* block);
  // How much of its block a buffer leaves unused on each side.
  virtual size_t guardBytes() const { return 256; }

 protected:
  explicit Workspace(int index) : index_(index) {}
  virtual uint8_t* arena() const = 0;

 private:
  int index_;
  size_t used_ = 0;
  int blocks_ = 0;
};

// Another workspace's device and streams, for memory of another kind.
class GuestWorkspace : public Workspace {
 public:
  int device() const override { return owner_.device(); }
  void makeCurrent() const override { owner_.makeCurrent(); }
  cudaStream_t stream(int which) const override { return owner_.stream(which); }
  void wait(cudaStream_t stream) const override { owner_.wait(stream); }
  void upload(uint8_t* to, std::span<const uint8_t> from) override { owner_.upload(to, from); }
  void download(std::span<uint8_t> to, const uint8_t* from) override { owner_.download(to, from); }

 protected:
  explicit GuestWorkspace(Workspace& owner) : Workspace(owner.index()), owner_(owner) {}

 private:
  Workspace& owner_;
};

}  // namespace test
