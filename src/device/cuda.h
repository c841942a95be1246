// Error checking for CUDA runtime calls, and RAII wrappers for CUDA's state and objects. Only a build with CUDA has it.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <string_view>

#include "base/error.h"
#include "device/driver_library.h"

namespace tutti {

// Throws "Cannot <action>: <CUDA's reason>" unless `status` is success.
void checkCuda(cudaError_t status, std::string_view action, SourceLine where = SourceLine::here());

// Makes `device` current, and restores the caller's device at the end of the scope.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int restore_ = -1;
};

// A DeviceScope that also puts this thread in relaxed stream capture mode. CUDA then allows it to allocate and to
// synchronise, even while the application is capturing a graph.
class SetupScope {
 public:
  explicit SetupScope(int device) : device_(device) { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~SetupScope() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  DeviceScope device_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

struct DestroyCudaObject {
  void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
};
using CudaStream = std::unique_ptr<CUstream_st, DestroyCudaObject>;
using CudaEvent = std::unique_ptr<CUevent_st, DestroyCudaObject>;

CudaStream makeStream(int priority = 0);
// Creates a stream of the highest priority, so that its work is not queued behind a kernel that is waiting for a peer.
CudaStream makeUrgentStream();
CudaEvent makeEvent();

}  // namespace tutti
