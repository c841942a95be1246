// GPUs made of host memory, linked into a perf program in place of CUDA's, to show which rank gets which.
// FAKE_GPUS has one letter for each visible GPU, which is also its bus address.
#include <cstdlib>
#include <string_view>

#include "perf/device.h"

namespace tutti::perf {
namespace {

std::string_view visibleGpus() {
  const char* letters = std::getenv("FAKE_GPUS");
  return letters != nullptr ? letters : "";
}

class FakeGpu final : public Device {
 public:
  explicit FakeGpu(int gpu) : gpu_(gpu) {}

  DeviceInfo info() const override { return describeGpu(gpu_); }
  size_t freeBytes() const override { return 1 << 20; }
  void select() const override {}
  cudaStream_t stream() const override { return nullptr; }
  bool isIdle() const override { return true; }
  void copy(void* to, const void* from, size_t bytes) override { host_->copy(to, from, bytes); }
  void poison(void* memory, size_t bytes) override { host_->poison(memory, bytes); }
  void fill(void* array, const PatternRange& range) override { host_->fill(array, range); }
  uint64_t countWrong(const void* array, const PatternRange& range) override { return host_->countWrong(array, range); }
  void beginCapture() override { host_->beginCapture(); }
  std::unique_ptr<Graph> endCapture() override { return host_->endCapture(); }

 private:
  int gpu_;
  std::unique_ptr<Device> host_ = makeHostDevice();
};

}  // namespace

std::unique_ptr<Device> makeCudaDevice(int gpu) { return std::make_unique<FakeGpu>(gpu); }

DeviceInfo describeGpu(int gpu) {
  return {.number = gpu, .multiprocessors = 40, .busId = {visibleGpus().at(gpu)}, .name = {"Fake GPU"}};
}

int countGpus(std::string& whyNone) {
  whyNone = "FAKE_GPUS is empty";
  return static_cast<int>(visibleGpus().size());
}

}  // namespace tutti::perf
