#include "exec/cuda/cuda_executor.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "base/backoff.h"
#include "base/log.h"
#include "base/shared_grace.h"
#include "device/cuda_release.h"
#include "exec/cuda/gpu_trace.h"
#include "exec/cuda/kernel.h"
#include "exec/cuda/launch_order.h"
#include "exec/cuda/loading.h"
#include "exec/cuda/tenancy.h"
#include "exec/cuda/work_lists.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

// The longest run of works, from the first, that one kernel can take. All transfers can share one.
size_t fusibleCount(std::span<const Work> works) {
  const Work& first = works[0];
  if (first.shots != Shots::none) return countSharingAllPairsKernel(works);
  const auto needsAnother = [&](const Work& work) {
    return work.shots != Shots::none || work.lanes != first.lanes || work.isPlain != first.isPlain;
  };
  return std::ranges::find_if(works, needsAnother) - works.begin();
}

cudaError_t launchKernel(const Launch& launch) {
  if (launch.works.empty()) return launchCountingKernel(launch);
  if (launch.works[0].shots != Shots::none) return launchAllPairsKernel(launch);
  const bool isLoneCopy = launch.context.ranks == 1 && launch.works.size() == 1 && launch.context.trace == nullptr;
  return isLoneCopy ? launchCopyKernel(launch) : launchGeneralKernel(launch);
}

int chooseBlockWarps(const Settings& settings) {
  const int64_t asked = *settings.integer("NCCL_NTHREADS");
  const int warps = blockWarpsFor(asked);
  if (warps * kWarpThreads != asked) {
    logWarning(fmt::format("NCCL_NTHREADS={} is not a multiple of 32 from 96 to 512, so {} is used.", asked,
                           warps * kWarpThreads));
  }
  return warps;
}

bool hasMemoryDomains(int ordinal) {
  constexpr int kHopper = 9;
  int generation = 0;
  checkCuda(cudaDeviceGetAttribute(&generation, cudaDevAttrComputeCapabilityMajor, ordinal), "ask about the GPU");
  return generation >= kHopper;
}

// Pinned, and so kept until the last kernel and graph node that use it have ended.
struct Signals {
  std::atomic<uint32_t> stopRequested;
  Doorbell doorbell;
  alignas(128) ExecutorStatus status;
};
static_assert(offsetof(Signals, stopRequested) == 0);

struct RequestStop {
  Signals& signals;
  void operator()() const { signals.stopRequested = 1; }
};

class CudaExecutor final : public Executor, private StreamOrdering {
 public:
  explicit CudaExecutor(const ExecutorSetup& setup)
      : device_(setup.device),
        ordinal_(setup.device.info().ordinal),
        blockWarps_(chooseBlockWarps(setup.settings)),
        hasPeersInProcess_(std::ranges::count(setup.sharesProcess, true) > 1),
        mixesGraphs_(setup.settings.enabled("NCCL_GRAPH_MIXING_SUPPORT")),
        usesRemoteDomain_(setup.settings.enabled("NCCL_MEM_SYNC_DOMAIN") && hasMemoryDomains(ordinal_)),
        tenancy_(setup.device.info(), setup.blocks, setup.settings.enabled("TUTTI_SERIAL_COMMS")),
        stop_(setup.stop),
        failed_(setup.failed),
        hostMemory_(allocateHostMemory(sizeof(Signals))),
        signals_(*new (hostMemory_.get()) Signals{}),
        mappedSignals_(setup.device.pin(hostMemory_, sizeof(Signals))),
        state_(setup.device.allocate(sizeof(KernelState))),
        onStop_(stop_, RequestStop{signals_}),
        context_{setup.format,
                 setup.ranks,
                 setup.rank,
                 nullptr,
                 reinterpret_cast<uint32_t*>(mappedSignals_.get()),
                 reinterpret_cast<KernelState*>(state_.get()),
                 reinterpret_cast<ExecutorStatus*>(mappedSignals_.get() + offsetof(Signals, status))},
        allPairsContext_(context_),
        order_(kernels_.finished(), setup.proxy != nullptr ? &signals_.doorbell : nullptr, mixesGraphs_),
        lists_(setup.device) {
    allPairsContext_.format = setup.allPairsFormat;
    if (setup.proxy != nullptr)
      proxy_.emplace(*setup.proxy, ordinal_, setup.placement, signals_.doorbell, stop_, setup.onFailure);
    // A traced kernel takes over its tracks from the one before, so that must have ended.
    canStartEarly_ = loadKernels(ordinal_, setup.ranks) >= 90 && setup.trace == nullptr;
    if (setup.trace != nullptr)
      context_.trace = allPairsContext_.trace = trace_.emplace(*setup.trace, device_, setup.blocks).rings();
  }

  StreamOrdering* streamOrdering() override { return this; }

  std::shared_ptr<ExecutorStatus> status() const override { return {hostMemory_, &signals_.status}; }

  size_t sliceUnit(Protocol protocol, int lanes) const override {
    return size_t{1} * moversPerGroup(blockWarps_, lanes) * tileBytes(protocol);
  }

  void checkStreams(std::span<const cudaStream_t> streams) override {
    const DeviceScope scope(ordinal_);
    captureId_ = captureIdOf(streams[0]);
    for (cudaStream_t stream : streams.subspan(1)) {
      if (captureIdOf(stream) != captureId_) {
        throw Error(ncclInvalidUsage,
                    "Within a group, a communicator's streams must all be in one graph capture, or all in none.");
      }
    }
  }

  bool canStartOnAnotherThread(std::span<const cudaStream_t> streams) const override {
    return captureId_ == 0 && std::ranges::count(streams, cudaStreamPerThread) == 0;
  }

  StartId capturedGraph() const override {
    return captureId_ == 0 ? kNoStart
                           : static_cast<StartId>(captureId_ % (UINT32_MAX - kDirectStart)) + kDirectStart + 1;
  }

  void enter(std::span<const cudaStream_t> streams, bool firstIsTaken) override {
    stream_ = firstIsTaken ? sideStream() : streams[0];
    for (cudaStream_t stream : streams) follow(stream_, stream);
  }

  void keepWithGraph(std::shared_ptr<void> resource) override {
    const DeviceScope scope(ordinal_);
    graphResources_.keep(std::move(resource), stream_, captureId_);
  }

  void start(std::span<const Work> works, const BatchInfo& batch) override {
    waiting_ = works;
    batch_ = batch;
  }

  void logStart() override {
    stream_ = sideStream();
    start({}, {.logsStart = true});
    launch({});
  }

  // One kernel at a time, since a launch blocks when the queue is full of kernels that wait for this thread's other
  // ranks.
  Progress poll() override {
    if (stop_.stop_requested()) throw abortedError();
    // Empty collectives have no works, but are counted all the same, unless there is no peer to compare the count with.
    if (waiting_.empty() && (batch_.collectives == 0 || context_.ranks == 1)) {
      recordLaunchEvent();
      return Progress::done;
    }
    const std::span<const Work> works = waiting_.first(waiting_.empty() ? 0 : fusibleCount(waiting_));
    waiting_ = waiting_.subspan(works.size());
    launch(works);
    return waiting_.empty() ? Progress::done : Progress::moved;
  }

  void leave(std::span<const cudaStream_t> streams) override {
    for (cudaStream_t stream : streams) follow(stream, stream_);
  }

  // A kernel that has been launched withdraws its own buffers when it sees the stop.
  void withdraw() noexcept override { waiting_ = {}; }

  void drain() override {
    Backoff backoff;
    while (!stop_.stop_requested() && !failed_.stop_requested() && !kernels_.isIdle()) backoff.wait();
    if (!stop_.stop_requested()) return;
    cancelQueuedKernels();
    // A stopped kernel leaves at once, unless it is still queued behind something that is none of our business.
    static constinit SharedGrace grace(500ms);
    const auto deadline = grace.deadline();
    while (!kernels_.isIdle() && std::chrono::steady_clock::now() < deadline) backoff.wait();
    if (!kernels_.isIdle()) grace.noteRunOut();
  }

 private:
  // One that started late and never had to wait would not see the stop, and would use buffers that are no longer ours.
  void cancelQueuedKernels() noexcept {
    constexpr std::array kSet = {std::byte{1}};
    try {
      device_.write(state_.get() + offsetof(KernelState, abandoned), kSet);
    } catch (const Error& error) {
      logInfo(Subsystem::init, "No kernel can run any more. {}", error.what());
    }
  }

  cudaStream_t sideStream() {
    if (!sideStream_) {
      const SetupScope setup(ordinal_);
      sideStream_ = makeStream();
    }
    return sideStream_.get();
  }

  // The first launch of a batch or of a graph logs its start, and the last of a batch counts its collectives.
  void launch(std::span<const Work> works) {
    const DeviceScope scope(ordinal_);
    const bool hasList = works.size() > ManyWorks::kMostInline;
    const StoredWorks* const list = hasList ? &lists_.store(works) : nullptr;
    if (hasList && captureId_ != 0) keepWithGraph(lists_.currentPage());
    const auto lock = kernels_.lock();
    StartId start = std::exchange(batch_.logsStart, false) ? kDirectStart : kNoStart;
    if (captureId_ != 0) start = order_.knows(captureId_) ? kNoStart : capturedGraph();
    if (captureId_ != 0 && hasPeersInProcess_) kernels_.holdReleases();
    if (captureId_ != 0 && !mixesGraphs_) kernels_.noteUnrecordedKernel();
    order_.before(stream_, captureId_);
    const bool isAllPairs = !works.empty() && works[0].shots != Shots::none;
    KernelContext& context = isAllPairs ? allPairsContext_ : context_;
    context.batch = batch_.number;
    context.collectives = waiting_.empty() ? batch_.collectives : 0;
    // Outside a graph, the event after each kernel leaves no overlap to gain.
    const bool mayStartEarly = canStartEarly_ && captureId_ != 0;
    const Launch launch{
        .context = context,
        .works = works,
        .list = list,
        .stream = stream_,
        .density = tenancy_.density(),
        .blockWarps = blockWarps_,
        .mayStartEarly = mayStartEarly,
        .isInRemoteDomain = usesRemoteDomain_,
        .start = start,
        .event = kHasLaunchEvents && waiting_.empty() ? std::exchange(batch_.launchEvent, nullptr) : nullptr};
    checkCuda(launchKernel(launch), "launch the kernel");
    if (hasList && captureId_ == 0) lists_.noteLaunch(stream_);
    order_.after(stream_, captureId_);
    if (waiting_.empty()) recordLaunchEvent();
  }

  // For an event that no launch has taken. It comes after the kernels, which is late but allowed.
  void recordLaunchEvent() {
    if (batch_.launchEvent == nullptr) return;
    const DeviceScope scope(ordinal_);
    checkCuda(cudaEventRecord(std::exchange(batch_.launchEvent, nullptr), stream_), "record launchCompletionEvent");
  }

  void follow(cudaStream_t follower, cudaStream_t leader) {
    if (follower == leader) return;
    const DeviceScope scope(ordinal_);
    checkCuda(cudaEventRecord(handOver_.get(), leader), "record an event");
    checkCuda(cudaStreamWaitEvent(follower, handOver_.get()), "order the streams of a group");
  }

  const Device& device_;
  int ordinal_;
  int blockWarps_;
  bool hasPeersInProcess_;
  bool mixesGraphs_;
  bool usesRemoteDomain_;
  Tenancy tenancy_;
  std::stop_token stop_;
  std::stop_token failed_;
  Memory hostMemory_;
  Signals& signals_;
  Memory mappedSignals_;
  Memory state_;
  std::stop_callback<RequestStop> onStop_;
  std::optional<GpuTrace> trace_;
  KernelContext context_;
  KernelContext allPairsContext_;
  KernelSource kernels_;
  LaunchOrder order_;
  WorkLists lists_;
  GraphResources graphResources_;
  CudaEvent handOver_ = makeEvent();
  CudaStream sideStream_;
  std::optional<ProxyThread> proxy_;
  bool canStartEarly_ = false;

  // Between checkStreams() and leave().
  std::span<const Work> waiting_;
  BatchInfo batch_;
  cudaStream_t stream_ = nullptr;
  unsigned long long captureId_ = 0;
};

}  // namespace

std::unique_ptr<Executor> makeCudaExecutor(const ExecutorSetup& setup) {
  const SetupScope scope(setup.device.info().ordinal);
  return std::make_unique<CudaExecutor>(setup);
}

}  // namespace tutti
