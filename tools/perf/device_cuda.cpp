// Implements Device for a GPU, with a non-blocking stream of its own.
#include <cuda_runtime.h>

#include <algorithm>
#include <vector>

#include "common/failure.h"
#include "device/cuda.h"
#include "perf/cleanup.h"
#include "perf/device.h"
#include "perf/pattern_kernels.h"

namespace tutti::perf {
namespace {

void check(cudaError_t error, const char* what) {
  if (error != cudaSuccess) fail(Exit::cuda, "{} failed: {}", what, cudaGetErrorString(error));
}

class CudaGraph final : public Graph {
 public:
  // Ends the capture that is under way on the device's stream.
  explicit CudaGraph(const Device& device) : device_(device) {
    device.select();
    check(cudaStreamEndCapture(device.stream(), &graph_), "cudaStreamEndCapture");
    cleanup_.add([this] { cudaGraphDestroy(graph_); });
  }

  void instantiate() override {
    device_.select();
    check(cudaGraphInstantiateWithFlags(&executable_, graph_, 0), "cudaGraphInstantiate");
    cleanup_.add([this] { cudaGraphExecDestroy(executable_); });
    // Without this, the first launch would upload the graph, while another rank's kernel may already be waiting for it.
    check(cudaGraphUpload(executable_, device_.stream()), "cudaGraphUpload");
    check(cudaStreamSynchronize(device_.stream()), "uploading a graph");
  }

  void launch() override {
    device_.select();
    check(cudaGraphLaunch(executable_, device_.stream()), "cudaGraphLaunch");
  }

  // The driver is asked, because the library's kernels are unknown to this program's copy of the CUDA runtime.
  int threadBlocks() const override {
    size_t count = 0;
    check(cudaGraphGetNodes(graph_, nullptr, &count), "cudaGraphGetNodes");
    std::vector<cudaGraphNode_t> nodes(count);
    if (count > 0) check(cudaGraphGetNodes(graph_, nodes.data(), &count), "cudaGraphGetNodes");
    unsigned blocks = 0;
    for (cudaGraphNode_t node : nodes) {
      cudaGraphNodeType type{};
      check(cudaGraphNodeGetType(node, &type), "cudaGraphNodeGetType");
      CUDA_KERNEL_NODE_PARAMS kernel{};
      if (type == cudaGraphNodeTypeKernel && TUTTI_DRIVER(cuGraphKernelNodeGetParams)(node, &kernel) == CUDA_SUCCESS)
        blocks = std::max(blocks, kernel.gridDimX);
    }
    return static_cast<int>(blocks);
  }

 private:
  const Device& device_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
  Cleanup cleanup_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int gpu) : gpu_(gpu) {
    select();
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate");
    cleanup_.add([own = stream_] { cudaStreamDestroy(own); });
    check(cudaMalloc(&wrong_, sizeof *wrong_), "cudaMalloc");
    cleanup_.add([this] { cudaFree(wrong_); });
    check(loadPatternKernels(), "loading the kernels that check results");
  }

  DeviceInfo info() const override { return describeGpu(gpu_); }

  size_t freeBytes() const override {
    select();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return free;
  }

  void select() const override { check(cudaSetDevice(gpu_), "cudaSetDevice"); }
  cudaStream_t stream() const override { return stream_; }

  bool isIdle() const override {
    if (stream_ == nullptr) select();
    const cudaError_t state = cudaStreamQuery(stream_);
    if (state == cudaErrorNotReady) return false;
    check(state, "work on a rank's stream");
    return true;
  }

  void copy(void* to, const void* from, size_t bytes) override {
    select();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "cudaMemcpyAsync");
  }

  void useNullStream() override { stream_ = nullptr; }

  void mark() override {
    select();
    if (marksUsed_ == events_.size()) {
      check(cudaEventCreate(&events_.emplace_back()), "cudaEventCreate");
      cleanup_.add([event = events_.back()] { cudaEventDestroy(event); });
    }
    check(cudaEventRecord(events_[marksUsed_++], stream_), "cudaEventRecord");
  }

  std::vector<double> takeIntervals() override {
    std::vector<double> intervals;
    for (size_t end = 1; end < marksUsed_; ++end) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events_[end - 1], events_[end]), "cudaEventElapsedTime");
      intervals.push_back(1000.0 * milliseconds);
    }
    marksUsed_ = 0;
    return intervals;
  }

  void poison(void* memory, size_t bytes) override {
    select();
    check(cudaMemsetAsync(memory, kPoisonByte, bytes, stream_), "cudaMemsetAsync");
    check(cudaStreamSynchronize(stream_), "poisoning a buffer");
  }

  void fill(void* array, const PatternRange& range) override {
    select();
    check(launchFill(array, range, stream_), "launching the kernel that fills a buffer");
    check(cudaStreamSynchronize(stream_), "filling a buffer");
  }

  uint64_t countWrong(const void* array, const PatternRange& expected) override {
    select();
    unsigned long long wrong = 0;
    check(cudaMemsetAsync(wrong_, 0, sizeof wrong, stream_), "cudaMemsetAsync");
    check(launchCountWrong(array, expected, wrong_, stream_), "launching the kernel that checks a buffer");
    check(cudaMemcpyAsync(&wrong, wrong_, sizeof wrong, cudaMemcpyDeviceToHost, stream_), "cudaMemcpyAsync");
    check(cudaStreamSynchronize(stream_), "checking a buffer");
    return wrong;
  }

  // The thread-local mode leaves the other workers and the library's own threads free to call CUDA meanwhile.
  void beginCapture() override {
    select();
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  }

  std::unique_ptr<Graph> endCapture() override { return std::make_unique<CudaGraph>(*this); }

 private:
  int gpu_;
  cudaStream_t stream_ = nullptr;
  unsigned long long* wrong_ = nullptr;
  std::vector<cudaEvent_t> events_;
  size_t marksUsed_ = 0;
  Cleanup cleanup_;
};

}  // namespace

std::unique_ptr<Device> makeCudaDevice(int gpu) { return std::make_unique<CudaDevice>(gpu); }

DeviceInfo describeGpu(int gpu) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
  DeviceInfo info{.number = gpu, .multiprocessors = properties.multiProcessorCount};
  fmt::format_to_n(info.busId.data(), info.busId.size() - 1, "{:04x}:{:02x}:{:02x}", properties.pciDomainID,
                   properties.pciBusID, properties.pciDeviceID);
  fmt::format_to_n(info.name.data(), info.name.size() - 1, "{}", static_cast<const char*>(properties.name));
  return info;
}

int countGpus(std::string& whyNone) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  whyNone = cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error);
  return 0;
}

}  // namespace tutti::perf
