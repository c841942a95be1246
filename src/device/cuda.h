// Error checking for CUDA calls, and owners of CUDA objects.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <string_view>

#include "base/error.h"
#include "device/driver_library.h"

namespace tutti {

// Throws "Cannot <action>: <CUDA's reason>" unless `status` is success.
void checkCuda(cudaError_t status, std::string_view action, SourceLine where = SourceLine::here());

// Makes `device` current, and gives the caller's device back afterwards.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int restore_ = -1;
};

// A DeviceScope in which this thread may also allocate and wait, even if it is capturing a graph.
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
// Of the highest priority, so that it is not queued behind a kernel that waits for a peer.
CudaStream makeUrgentStream();
CudaEvent makeEvent();

}  // namespace tutti
