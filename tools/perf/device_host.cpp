// The CPU as a device: there is no stream, and all work is done when its call returns.
#include "common/failure.h"
#include "device/backend.h"
#include "perf/device.h"
#include "perf/host_memory.h"

namespace tutti::perf {
namespace {

class HostDevice final : public Device {
 public:
  DeviceInfo info() const override {
    DeviceInfo about{.busId = {"0000:00:00"}};
    modelOf({}).copy(about.name.data(), about.name.size() - 1);
    return about;
  }
  size_t freeBytes() const override { return availableHostMemory(); }
  void select() const override {}
  cudaStream_t stream() const override { return nullptr; }
  bool isIdle() const override { return true; }
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  void poison(void* memory, size_t bytes) override { std::memset(memory, kPoisonByte, bytes); }

  void fill(void* array, const Stretch& stretch) override {
    for (size_t i = 0; i < stretch.count; ++i) stretch.write(array, i);
  }

  uint64_t countWrong(const void* array, const Stretch& expected) override {
    uint64_t wrong = 0;
    for (size_t i = 0; i < expected.count; ++i) wrong += expected.isWrong(array, i) ? 1 : 0;
    return wrong;
  }

  void beginCapture() override { fail(Exit::internal, "the host has no graphs."); }
  std::unique_ptr<Graph> endCapture() override { return nullptr; }
};

}  // namespace

std::unique_ptr<Device> makeHostDevice() { return std::make_unique<HostDevice>(); }

}  // namespace tutti::perf
