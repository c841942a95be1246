#include "exec/cuda/launch_order.h"

#include <algorithm>
#include <span>
#include <tuple>

// CUDA 13 gave each of the graph calls below one more parameter, for data on the edges. We have none.
#if CUDART_VERSION >= 13000
#define TUTTI_NO_EDGE_DATA nullptr,
#else
#define TUTTI_NO_EDGE_DATA
#endif

namespace tutti {
namespace {

// We are not told when a capture ends. Ids only grow, so those of the last few captures are kept.
constexpr size_t kCapturesKept = 32;

// The graph that a stream is being captured into, and the nodes that the next one will follow.
struct CaptureFront {
  cudaGraph_t graph = nullptr;
  std::span<const cudaGraphNode_t> nodes;

  explicit CaptureFront(cudaStream_t stream) {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* first = nullptr;
    size_t count = 0;
    // If the application's edges have data, a query that does not take it fails.
#if CUDART_VERSION >= 13000
    const cudaGraphEdgeData* edges = nullptr;
    const cudaError_t result = cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &first, &edges, &count);
#elif CUDART_VERSION >= 12030
    const cudaGraphEdgeData* edges = nullptr;
    const cudaError_t result = cudaStreamGetCaptureInfo_v3(stream, &status, nullptr, &graph, &first, &edges, &count);
#else
    const cudaError_t result = cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &first, &count);
#endif
    checkCuda(result, "inspect the graph being captured");
    nodes = {first, count};
  }
};

}  // namespace

unsigned long long captureIdOf(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  checkCuda(cudaStreamGetCaptureInfo(stream, &status, &id), "use the stream");
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

void GraphResources::keep(std::shared_ptr<void> resource, cudaStream_t stream, unsigned long long captureId) {
  std::shared_ptr<Kept> kept = byCapture_[captureId].lock();
  if (!kept) {
    byCapture_[captureId] = kept = std::make_shared<Kept>();
    std::erase_if(byCapture_, [](const auto& each) { return each.second.expired(); });
    cudaGraph_t graph = CaptureFront(stream).graph;
    using Owner = std::shared_ptr<Kept>;
    auto owner = std::make_unique<Owner>(kept);
    const cudaHostFn_t drop = [](void* owned) { delete static_cast<Owner*>(owned); };
    cudaUserObject_t object = nullptr;
    checkCuda(cudaUserObjectCreate(&object, owner.get(), drop, 1, cudaUserObjectNoDestructorSync), "add to the graph");
    std::ignore = owner.release();
    const cudaError_t status = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
    if (status != cudaSuccess) cudaUserObjectRelease(object, 1);
    checkCuda(status, "add to the graph");
  }
  kept->insert(std::move(resource));
}

void LaunchOrder::before(cudaStream_t stream, unsigned long long captureId) {
  if (captureId == 0) {
    // By id, because a handle can be reused, and cudaStreamPerThread is a different stream on each thread.
    unsigned long long streamId = 0;
    checkCuda(cudaStreamGetId(stream, &streamId), "identify the stream");
    // Once there are graphs, a replay that we never saw may have come in between.
    if (streamId != lastStreamId_ || (mixesGraphs_ && !captures_.empty()))
      checkCuda(cudaStreamWaitEvent(stream, finished_), "order the stream");
    lastStreamId_ = streamId;
    if (doorbell_ != nullptr) launchNumber_ = doorbell_->beginLaunch();
    return;
  }
  const auto known = captures_.find(captureId);
  if (known == captures_.end()) {
    if (mixesGraphs_) checkCuda(cudaStreamWaitEvent(stream, finished_, cudaEventWaitExternal), "order the graph");
    if (doorbell_ != nullptr)
      checkCuda(cudaLaunchHostFunc(stream, Doorbell::beginReplay, doorbell_), "add to the graph");
  } else if (std::ranges::count(CaptureFront(stream).nodes, known->second.lastKernel) == 0) {
    checkCuda(cudaStreamUpdateCaptureDependencies(stream, &known->second.lastKernel, TUTTI_NO_EDGE_DATA 1,
                                                  cudaStreamAddCaptureDependencies),
              "order the graph");
  }
}

void LaunchOrder::after(cudaStream_t stream, unsigned long long captureId) {
  if (captureId == 0) {
    if (doorbell_ != nullptr) reportEnd(stream);
    return checkCuda(cudaEventRecord(finished_, stream), "record an event");
  }
  // The epilogue hangs off the last kernel and is moved along, since a node between two kernels would delay them.
  const CaptureFront front(stream);
  cudaGraphNode_t kernel = front.nodes[0];
  CapturedNodes& capture = captures_[captureId];
  if (capture.epilogue == nullptr) {
    capture.epilogue = addEpilogue(front.graph, kernel);
  } else {
    checkCuda(cudaGraphRemoveDependencies(front.graph, &capture.lastKernel, &capture.epilogue, TUTTI_NO_EDGE_DATA 1),
              "edit the graph");
    checkCuda(cudaGraphAddDependencies(front.graph, &kernel, &capture.epilogue, TUTTI_NO_EDGE_DATA 1),
              "edit the graph");
  }
  capture.lastKernel = kernel;
  if (captures_.size() > kCapturesKept) captures_.erase(captures_.begin());
}

void LaunchOrder::reportEnd(cudaStream_t stream) const {
  void* word = nullptr;
  checkCuda(cudaHostGetDevicePointer(&word, doorbell_->endedWord(), 0), "find the proxy's doorbell");
  checkDriver(TUTTI_DRIVER(cuStreamWriteValue32)(stream, reinterpret_cast<CUdeviceptr>(word), launchNumber_, 0U),
              "signal the proxy");
}

// Gives the first of its nodes, if it has any. The event comes last, because the doorbell's memory is kept only until
// it fires.
cudaGraphNode_t LaunchOrder::addEpilogue(cudaGraph_t graph, cudaGraphNode_t kernel) const {
  cudaGraphNode_t host = nullptr;
  const cudaHostNodeParams endReplay{Doorbell::endReplay, doorbell_};
  if (doorbell_ != nullptr) checkCuda(cudaGraphAddHostNode(&host, graph, &kernel, 1, &endReplay), "add to the graph");
  if (!mixesGraphs_) return host;
  cudaGraphNode_t record = nullptr;
  checkCuda(cudaGraphAddEventRecordNode(&record, graph, host != nullptr ? &host : &kernel, 1, finished_),
            "add to the graph");
  return host != nullptr ? host : record;
}

}  // namespace tutti
