#include "device/cuda.h"

namespace tutti {

void checkCuda(cudaError_t status, std::string_view action, SourceLine where) {
  if (status == cudaSuccess) return;
  // This clears the error, which the application would otherwise find in its own next check.
  cudaGetLastError();
  throw Error(ncclUnhandledCudaError, fmt::format("Cannot {}: {}.", action, cudaGetErrorString(status)), where);
}

DeviceScope::DeviceScope(int device) {
  int current = 0;
  checkCuda(cudaGetDevice(&current), "read the current CUDA device");
  if (current == device) return;
  checkCuda(cudaSetDevice(device), "select the communicator's CUDA device");
  restore_ = current;
}

DeviceScope::~DeviceScope() {
  if (restore_ >= 0) cudaSetDevice(restore_);
}

CudaStream makeStream(int priority) {
  cudaStream_t stream = nullptr;
  checkCuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "create a CUDA stream");
  return CudaStream(stream);
}

CudaStream makeUrgentStream() {
  int highest = 0;
  checkCuda(cudaDeviceGetStreamPriorityRange(nullptr, &highest), "read the stream priorities");
  return makeStream(highest);
}

CudaEvent makeEvent() {
  cudaEvent_t event = nullptr;
  checkCuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create a CUDA event");
  return CudaEvent(event);
}

}  // namespace tutti
