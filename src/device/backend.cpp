#include "device/backend.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda_device.h"
#include "device/shared_host_memory.h"

namespace tutti {
namespace {

class HostDevice final : public Device {
 public:
  explicit HostDevice(int ordinal) : info_{Backend::host, ordinal} {}

  const DeviceInfo& info() const override { return info_; }
  Memory allocate(size_t bytes) const override { return allocateHostMemory(bytes); }
  Memory allocateForUser(size_t bytes) const override { return allocateSharedHostMemory(bytes); }
  Memory pin(const Memory& host, size_t /*bytes*/) const override { return host; }
  void write(std::byte* destination, std::span<const std::byte> source) const override {
    std::memcpy(destination, source.data(), source.size());
  }
  void writeWords(std::byte* destination, std::span<const uint64_t> words) const override {
    auto* const targets = reinterpret_cast<uint64_t*>(destination);
    for (size_t index = 0; index < words.size(); ++index) std::atomic_ref(targets[index]).store(words[index]);
  }

  void read(std::span<std::byte> destination, const std::byte* source) const override {
    std::memcpy(destination.data(), source, destination.size());
  }

  size_t pageBytes() const override { return getpagesize(); }
  bool canDropPages(const std::byte* /*memory*/) const override { return true; }
  // The first frees the pages of a shared file, and the second private ones. Either kind comes back zeroed when
  // touched.
  void dropPages(std::span<std::byte> memory) const override {
    for (const int advice : {MADV_REMOVE, MADV_DONTNEED}) madvise(memory.data(), memory.size(), advice);
  }

  Allocation findAllocation(std::span<const std::byte> buffer) const override {
    return findHostAllocation(buffer.data());
  }
  ExportedMemory exportMemory(const Allocation& allocation) const override { return exportHostMemory(allocation); }
  Memory importMemory(const std::string& handle, const WaitLimit& limit) const override {
    return importHostMemory(handle, limit);
  }

 private:
  DeviceInfo info_;
};

}  // namespace

int countGpus() {
  if constexpr (TUTTI_WITH_CUDA) return countCudaDevices();
  return 0;
}

Backend chooseBackend(const Settings& settings) {
  const std::string asked = settings.text("TUTTI_BACKEND");
  if (equalsIgnoringCase(asked, "host")) return Backend::host;
  if (!asked.empty() && !equalsIgnoringCase(asked, "cuda")) {
    throw Error(ncclInvalidUsage, fmt::format("TUTTI_BACKEND={} is not a back end. Use cuda or host.", asked));
  }
  if (countGpus() > 0) return Backend::cuda;
  if (asked.empty()) return Backend::host;
  throw Error(TUTTI_WITH_CUDA ? ncclUnhandledCudaError : ncclInvalidUsage,
              fmt::format("TUTTI_BACKEND=cuda, but {}. Unset it to run on the host.",
                          TUTTI_WITH_CUDA ? "no GPU is visible" : "this library was built without CUDA"));
}

std::shared_ptr<Device> openDevice(Backend backend, int ordinal) {
  if constexpr (TUTTI_WITH_CUDA) {
    if (backend == Backend::cuda) return openCudaDevice(ordinal);
  }
  return std::make_shared<HostDevice>(std::max(ordinal, 0));
}

std::string modelOf(const DeviceInfo& device) {
  if constexpr (TUTTI_WITH_CUDA) {
    if (device.backend == Backend::cuda) return gpuModel(device.ordinal);
  }
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::string_view value = trim(std::string_view(line).substr(line.find(':') + 1));
    if (line.starts_with("model name")) return std::string(value);
    if (line.starts_with("CPU part")) return "Arm CPU " + std::string(value);
  }
  return "a CPU of unknown model";
}

}  // namespace tutti
