// Runs works for one rank: on streams of a GPU, or on the calling thread.
#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "device/device.h"
#include "device/placement.h"
#include "exec/executor_status.h"
#include "exec/work.h"
#include "transport/net/proxy.h"

namespace tutti {

class Trace;

enum class Progress { done, moved, stuck };

// The works of one group on one communicator, as the flight recorder knows them.
struct BatchInfo {
  uint32_t number = 0;
  uint32_t collectives = 0;           // Empty ones too, which have no work.
  bool logsStart = false;             // See ExecutorStatus. A capture always does.
  cudaEvent_t launchEvent = nullptr;  // See Call.
};

// How a GPU's works take their place on the caller's streams. For each batch of calls the order is checkStreams(), then
// enter(), then the executor's start() and poll(), and last leave().
class StreamOrdering {
 public:
  virtual ~StreamOrdering() = default;

  // Throws if these distinct streams cannot be used together. The next two speak of the streams last checked.
  virtual void checkStreams(std::span<const cudaStream_t> streams) = 0;
  virtual StartId capturedGraph() const = 0;  // kNoStart if they are in no capture.
  virtual bool canStartOnAnotherThread(std::span<const cudaStream_t> streams) const = 0;

  // The works will follow what is now on the streams. `firstIsTaken` says that another communicator is
  // about to launch on the first of them, so that queueing behind it could deadlock.
  virtual void enter(std::span<const cudaStream_t> streams, bool firstIsTaken) = 0;
  // In a capture: keeps `resource` until the graph and its executables are destroyed. Dropping it may not call CUDA.
  virtual void keepWithGraph(std::shared_ptr<void> resource) = 0;
  // What comes next on the streams will follow the works.
  virtual void leave(std::span<const cudaStream_t> streams) = 0;

  // Logs the start of the next batch outside a graph ahead of its works, which may have to wait for links.
  virtual void logStart() = 0;
};

// One thread may serve several ranks. It starts all their executors and then polls them in turn, so neither of those
// may wait for a peer.
class Executor {
 public:
  virtual ~Executor() = default;

  // Null on the host, which has no streams.
  virtual StreamOrdering* streamOrdering() = 0;
  virtual std::shared_ptr<ExecutorStatus> status() const = 0;
  // A slice that is a multiple of this keeps all of a lane busy.
  virtual size_t sliceUnit(Protocol protocol, int lanes) const = 0;

  // `works` must stay in place until poll() says done.
  virtual void start(std::span<const Work> works, const BatchInfo& batch) = 0;
  // Does what can be done without waiting. On a GPU that is to launch the next kernel, if there is one.
  virtual Progress poll() = 0;
  // Gives up works that poll() has not finished. Peers then stop using their buffers.
  virtual void withdraw() noexcept = 0;
  // Waits until all works have ended. A failure ends the wait, and a stop makes it brief.
  virtual void drain() = 0;
};

struct ExecutorSetup {
  const Device& device;
  const Settings& settings;
  LinkFormat format;
  LinkFormat allPairsFormat;
  int ranks;
  int rank;
  std::vector<bool> sharesProcess;  // By rank.
  int blocks;                       // The most that a launch has.
  Placement placement;
  Trace* trace;          // Null unless the run is traced. It outlives the executor and the proxy.
  Proxy* proxy;          // Null unless some link crosses a network.
  std::stop_token stop;  // A request makes every wait give up, now and in later works.
  // For a failure that comes while no call is there to return it. It may be called on any thread.
  std::function<void(const Error&)> onFailure;
  std::stop_token failed;  // Requested when the communicator fails. Kernels take no notice: they stay until the stop.
};

}  // namespace tutti
