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

// How a GPU's works take their place on the caller's streams. For each batch of calls the order is checkStreams(), then
// enter(), then the executor's start() and poll(), and last leave().
class StreamOrdering {
 public:
  virtual ~StreamOrdering() = default;

  // Throws if these distinct streams cannot be used together. The next two speak of the streams last checked.
  virtual void checkStreams(std::span<const cudaStream_t> streams) = 0;
  virtual bool isCapturing() const = 0;
  virtual bool canStartOnAnotherThread(std::span<const cudaStream_t> streams) const = 0;

  // The works will follow what is now on the streams. `firstIsTaken` says that another communicator is
  // about to launch on the first of them, so that queueing behind it could deadlock.
  virtual void enter(std::span<const cudaStream_t> streams, bool firstIsTaken) = 0;
  // What comes next on the streams will follow the works.
  virtual void leave(std::span<const cudaStream_t> streams) = 0;

  // For the health monitor, which cannot see a kernel wait as it can a thread.
  virtual std::shared_ptr<WaitSign> waitSign() const = 0;
};

// One thread may serve several ranks. It starts all their executors and then polls them in turn, so neither of those
// may wait for a peer.
class Executor {
 public:
  virtual ~Executor() = default;

  // Null on the host, which has no streams.
  virtual StreamOrdering* streamOrdering() = 0;
  // A slice that is a multiple of this keeps all of a lane busy.
  virtual size_t sliceUnit(Protocol protocol, int lanes) const = 0;

  // `works` must stay in place until poll() says done. `batch` is their number in the flight recorder.
  virtual void start(std::span<const Work> works, uint32_t batch) = 0;
  // Does what can be done without waiting. On a GPU that is to launch the next kernel, if there is one.
  virtual Progress poll() = 0;
  // Gives up works that poll() has not finished. Peers then stop using their buffers.
  virtual void withdraw() noexcept = 0;
  // Waits until all works have ended and their data has left. A failure ends the wait, and a stop makes it brief.
  virtual void drain() = 0;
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

}  // namespace tutti
