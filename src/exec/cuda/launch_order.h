// Keeps a communicator's kernels from overlapping, whatever streams and graphs they are launched in.
//
// They share the positions of the links, so each must end before the next begins. One event stands for "the latest
// kernel has ended". A direct launch waits for it and records it. A graph waits for it before its first kernel and
// records it after its last, on every replay; between those, its kernels are chained by edges. With
// NCCL_GRAPH_MIXING_SUPPORT=0 the application keeps replays apart from all else, and graphs leave the event alone.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "device/cuda.h"
#include "exec/cuda/proxy_thread.h"

namespace tutti {

// Zero if the stream is not being captured.
unsigned long long captureIdOf(cudaStream_t stream);

// Keeps resources for as long as the graphs that use them.
class GraphResources {
 public:
  // `stream` is in the capture with that id.
  void keep(std::shared_ptr<void> resource, cudaStream_t stream, unsigned long long captureId);

 private:
  using Kept = std::set<std::shared_ptr<void>>;

  // A graph has one cudaUserObject for them all, since such an object adds about 5 microseconds to each replay.
  std::map<unsigned long long, std::weak_ptr<Kept>> byCapture_;
};

class LaunchOrder {
 public:
  // If there is a `doorbell`, every launch and every replay rings it.
  LaunchOrder(cudaEvent_t finished, Doorbell* doorbell, bool mixesGraphs)
      : finished_(finished), doorbell_(doorbell), mixesGraphs_(mixesGraphs) {}

  // Whether a kernel has been launched in this capture.
  bool knows(unsigned long long captureId) const { return captures_.contains(captureId); }

  // These enclose the launches. `captureId` is the stream's.
  void before(cudaStream_t stream, unsigned long long captureId);
  void after(cudaStream_t stream, unsigned long long captureId);

 private:
  struct CapturedNodes {
    cudaGraphNode_t lastKernel = nullptr;
    cudaGraphNode_t epilogue = nullptr;
  };

  void reportEnd(cudaStream_t stream) const;
  cudaGraphNode_t addEpilogue(cudaGraph_t graph, cudaGraphNode_t kernel) const;

  cudaEvent_t finished_;
  Doorbell* doorbell_;
  bool mixesGraphs_;
  uint32_t launchNumber_ = 0;
  unsigned long long lastStreamId_ = ~0ULL;
  std::map<unsigned long long, CapturedNodes> captures_;
};

}  // namespace tutti
