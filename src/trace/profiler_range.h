// Shows a call as an NVTX range, in the domain "Tutti", to a profiler such as Nsight Systems.
#pragma once

namespace tutti {

// With no profiler it costs a test of a pointer. Built without the CUDA toolkit, it does nothing.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* function) noexcept;
  ProfilerRange(const ProfilerRange&) = delete;
  ~ProfilerRange();

 private:
  [[maybe_unused]] bool isOpen_ = false;
};

}  // namespace tutti
