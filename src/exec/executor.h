// Runs works for one rank: on streams of a GPU, or on the calling thread.
#pragma once

#include <nccl.h>

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>

#include "device/device.h"
#include "device/placement.h"
#include "exec/work.h"
#include "transport/net/proxy.h"

namespace tutti {

class Trace;

enum class Progress { done, moved, stuck };

// Where a kernel that has waited long for a peer says so, again and again: its batch in the upper half, and the
// milliseconds in the lower. It is host memory, so reading it asks nothing of CUDA.
using WaitSign = std::atomic<uint64_t>;

// One thread may serve several ranks. It takes all their executors through each of enter, start, poll and leave before
// the next, so none of these may wait for a peer.
class Executor {
 public:
  virtual ~Executor() = default;

  // A slice that is a multiple of this keeps all of a lane busy.
  virtual size_t sliceUnit(Protocol protocol, int lanes) const = 0;

  // Comes first, and throws if these distinct streams cannot be used together.
  virtual void checkStreams(std::span<const cudaStream_t> /*streams*/) {}
  virtual bool canStartOnAnotherThread(std::span<const cudaStream_t> /*streams*/) const { return false; }

  // These are for the health monitor. The first speaks of the streams last checked, the second of the next works.
  virtual bool isCapturing() const { return false; }
  virtual void numberBatch(uint32_t /*batch*/) {}
  virtual std::shared_ptr<WaitSign> waitSign() const { return nullptr; }

  // The works will follow what is now on the streams. `firstIsTaken` says that another communicator is
  // about to launch on the first of them, so that queueing behind it could deadlock.
  virtual void enter(std::span<const cudaStream_t> /*streams*/, bool /*firstIsTaken*/) {}
  // `works` must stay in place until poll() says done.
  virtual void start(std::span<const Work> works) = 0;
  // Does what can be done without waiting. On a GPU that is to launch the next kernel, if there is one.
  virtual Progress poll() { return Progress::done; }
  // What comes next on the streams will follow the works.
  virtual void leave(std::span<const cudaStream_t> /*streams*/) {}

  // Comes in place of leave() if the call is given up. Peers then stop using its buffers.
  virtual void withdraw() noexcept {}

  // Waits until all works have ended and their data has left. A failure ends the wait, and a stop makes it brief.
  virtual void drain() {}
};

struct ExecutorSetup {
  const Device& device;
  const Settings& settings;
  LinkFormat format;
  LinkFormat allPairsFormat;
  int ranks;
  int rank;
  int channels;
  Placement placement;
  Trace* trace;          // Null unless the run is traced. It outlives the executor and the proxy.
  Proxy* proxy;          // Null unless some link crosses a network.
  std::stop_token stop;  // A request makes every wait give up, now and in later works.
  // For a failure that comes while no call is there to return it. It may be called on any thread.
  std::function<void(const Error&)> onFailure;
  std::stop_token failed;  // Requested when the communicator fails. Kernels take no notice: they stay until the stop.
};

std::unique_ptr<Executor> makeExecutor(const ExecutorSetup& setup);

}  // namespace tutti
