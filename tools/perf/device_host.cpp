// Implements Device for the host back end. There is no stream, so all work is finished when its call returns.
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

#include "common/failure.h"
#include "device/backend.h"
#include "perf/device.h"

namespace tutti::perf {
namespace {

constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();

size_t memAvailable() {
  std::ifstream meminfo("/proc/meminfo");
  size_t kibibytes = 0;
  for (std::string word; meminfo >> word;) {
    if (word == "MemAvailable:" && meminfo >> kibibytes) return kibibytes * 1024;
  }
  return kUnlimited;
}

// Returns the lowest memory limit of a control group and its ancestors. A file that is missing or says "max" sets none.
size_t limitOfGroup(const std::filesystem::path& mount, std::filesystem::path group, const char* file) {
  size_t limit = kUnlimited;
  for (;; group = group.parent_path()) {
    size_t bytes = 0;
    if (std::ifstream(mount / group.relative_path() / file) >> bytes) limit = std::min(limit, bytes);
    if (!group.has_relative_path()) return limit;
  }
}

// The bytes that this process can use without being killed: the least of the kernel's MemAvailable and the limits of
// the process's control groups.
size_t availableHostMemory() {
  size_t available = memAvailable();
  std::ifstream groups("/proc/self/cgroup");
  // Each line is "number:controllers:path". Version 2 of control groups names no controller.
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (controllers.empty()) {
      available = std::min(available, limitOfGroup("/sys/fs/cgroup", path, "memory.max"));
    } else if (controllers == "memory") {
      available = std::min(available, limitOfGroup("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes"));
    }
  }
  return available;
}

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

  void fill(void* array, const PatternRange& range) override {
    for (size_t i = 0; i < range.count; ++i) range.write(array, i);
  }

  uint64_t countWrong(const void* array, const PatternRange& expected) override {
    uint64_t wrong = 0;
    for (size_t i = 0; i < expected.count; ++i) wrong += expected.isWrong(array, i) ? 1 : 0;
    return wrong;
  }

  void beginCapture() override { fail(Exit::internal, "the host has no graphs."); }
  std::unique_ptr<Graph> endCapture() override { return nullptr; }
};

}  // namespace

std::vector<double> Device::takeIntervals() {
  std::vector<double> intervals;
  for (size_t end = 1; end < marks_.size(); ++end)
    intervals.push_back(std::chrono::duration<double, std::micro>(marks_[end] - marks_[end - 1]).count());
  marks_.clear();
  return intervals;
}

std::unique_ptr<Device> makeHostDevice() { return std::make_unique<HostDevice>(); }

}  // namespace tutti::perf
