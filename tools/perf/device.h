// The interface through which the tools use a rank's GPU, or the CPU on the host back end.
#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "nccl.h"
#include "perf/pattern.h"

namespace tutti::perf {

// Describes a device. It is trivially copyable, so that it can be sent to the process that prints.
struct DeviceInfo {
  int number = 0;
  int multiprocessors = 0;
  std::array<char, 16> busId{};
  std::array<char, 256> name{};
};

// A captured CUDA graph, which is launched on the stream that it was captured from.
class Graph {
 public:
  virtual ~Graph() = default;
  // Prepares the graph for launching. CUDA forbids this while the thread is still capturing another stream.
  virtual void instantiate() = 0;
  virtual void launch() = 0;
  // Those of its largest kernel, or 0 if it has none.
  virtual int threadBlocks() const = 0;
};

// One rank's device and its stream.
class Device {
 public:
  // poison() writes this byte. A float with all bits set is a NaN in every format.
  static constexpr int kPoisonByte = 0xff;

  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;
  virtual size_t freeBytes() const = 0;
  // Makes this the calling thread's current device.
  virtual void select() const = 0;
  virtual cudaStream_t stream() const = 0;
  // Whether the stream has finished its work. Never blocks.
  virtual bool isIdle() const = 0;
  // Enqueues a device-to-device copy on the stream.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  // From now on the stream is CUDA's legacy default one.
  virtual void useNullStream() {}

  // Notes the time at which the stream gets here. Once it is idle, takeIntervals() gives the microseconds between
  // successive marks, and forgets them. Without a stream, the host's clock serves.
  virtual void mark() { marks_.push_back(std::chrono::steady_clock::now()); }
  virtual std::vector<double> takeIntervals();

  // The functions below are synchronous, and may synchronise the whole GPU. They would deadlock if another rank on that
  // GPU were waiting in a collective.
  virtual void poison(void* memory, size_t bytes) = 0;
  virtual void fill(void* array, const PatternRange& range) = 0;
  virtual uint64_t countWrong(const void* array, const PatternRange& expected) = 0;
  virtual void beginCapture() = 0;
  virtual std::unique_ptr<Graph> endCapture() = 0;

 private:
  std::vector<std::chrono::steady_clock::time_point> marks_;
};

std::unique_ptr<Device> makeHostDevice();
std::unique_ptr<Device> makeCudaDevice(int gpu);
DeviceInfo describeGpu(int gpu);
// The number of visible GPUs. If it is zero, `whyNone` tells why.
int countGpus(std::string& whyNone);

}  // namespace tutti::perf
