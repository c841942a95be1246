// Owners of the CUDA objects that tests make.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <vector>

#include "support/check.h"

namespace test {

template <auto destroy>
struct CudaDeleter {
  template <class T>
  void operator()(T* object) const {
    destroy(object);
  }
};

template <class Handle, auto destroy>
using CudaOwner = std::unique_ptr<std::remove_pointer_t<Handle>, CudaDeleter<destroy>>;

using Stream = CudaOwner<cudaStream_t, cudaStreamDestroy>;
using Event = CudaOwner<cudaEvent_t, cudaEventDestroy>;

inline Stream makeStream() {
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

inline Event makeEvent() {
  cudaEvent_t event = nullptr;
  REQUIRE(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return Event(event);
}

inline int currentDevice() {
  int device = 0;
  REQUIRE(cudaGetDevice(&device));
  return device;
}

inline int deviceCount() {
  int count = 0;
  REQUIRE(cudaGetDeviceCount(&count));
  return count;
}

inline std::vector<cudaGraphNode_t> kernelNodesOf(cudaGraph_t graph) {
  size_t count = 0;
  REQUIRE(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) REQUIRE(cudaGraphGetNodes(graph, nodes.data(), &count));
  std::erase_if(nodes, [](cudaGraphNode_t node) {
    cudaGraphNodeType type{};
    REQUIRE(cudaGraphNodeGetType(node, &type));
    return type != cudaGraphNodeTypeKernel;
  });
  return nodes;
}

// The end of the work that a stream has so far. Tests wait for this and never for the stream itself: under
// compute-sanitizer that waits for every kernel of the process and holds up new launches, so ranks would deadlock.
class StreamMark {
 public:
  StreamMark(int device, cudaStream_t stream) {
    const int callersDevice = currentDevice();
    REQUIRE(cudaSetDevice(device));
    event_ = makeEvent();
    REQUIRE(cudaEventRecord(event_.get(), stream));
    REQUIRE(cudaSetDevice(callersDevice));
  }

  bool isPending() const { return cudaEventQuery(event_.get()) == cudaErrorNotReady; }
  void await() const { REQUIRE(cudaEventSynchronize(event_.get())); }

 private:
  Event event_;
};

}  // namespace test
