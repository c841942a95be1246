#include "exec/host/host_executor.h"

#include <algorithm>
#include <numeric>
#include <thread>

#include "base/log.h"
#include "exec/host/lane_runner.h"

namespace tutti {
namespace {

// Calls run one after another. The transfers of a group run together, except that those through one FIFO keep their
// order.
class HostExecutor final : public Executor {
 public:
  HostExecutor(const ExecutorSetup& setup, SimdLevel simd)
      : context_{setup.format, setup.allPairsFormat, reducerFor(simd), setup.rank, setup.sharesProcess, setup.proxy},
        status_(std::reinterpret_pointer_cast<ExecutorStatus>(allocateHostMemory(sizeof(ExecutorStatus)))),
        stop_(setup.stop) {
    if (setup.trace != nullptr) context_.trace = LaneTrace::addTracks(*setup.trace, setup.blocks);
  }

  StreamOrdering* streamOrdering() override { return nullptr; }
  std::shared_ptr<ExecutorStatus> status() const override { return status_; }
  size_t sliceUnit(Protocol /*protocol*/, int /*lanes*/) const override { return 64; }

  void start(std::span<const Work> works, const BatchInfo& /*batch*/) override {
    waiting_ = works;
    queues_.clear();
  }

  Progress poll() override {
    if (stop_.stop_requested()) throw abortedError();
    if (queues_.empty()) beginCall();
    context_.status = stuckPolls_ % kPollsPerMark == kPollsPerMark - 1 ? status_.get() : nullptr;
    if (context_.status != nullptr && callKind_ == CallKind::unrooted)
      std::atomic_ref(status_->awaitsAll).store(1, std::memory_order_relaxed);
    bool moved = false;
    for (Queue& queue : queues_) {
      LaneRunner& runner = runners_[order_[queue.next]];
      moved |= runner.advance();
      if (runner.done()) ++queue.next;
    }
    std::erase_if(queues_, [](const Queue& queue) { return queue.next == queue.end; });
    // Driving the proxy from here saves two hand-offs between threads on every hop. But then nothing sends for us once
    // the call has returned, so it ends only when its data has left.
    if (context_.proxy != nullptr) moved |= context_.proxy->progress();
    stuckPolls_ = moved ? 0 : stuckPolls_ + 1;
    if (queues_.empty() && waiting_.empty() && (context_.proxy == nullptr || !context_.proxy->hasUnsent()))
      return Progress::done;
    // A look at the network costs as much as this, and a spin made of them would keep a peer off the core for long.
    if (!moved && context_.proxy != nullptr) std::this_thread::yield();
    return moved ? Progress::moved : Progress::stuck;
  }

  void withdraw() noexcept override {
    for (LaneRunner& runner : runners_) runner.withdraw();
  }

  // A host call returns only when it has ended, so there is never anything to wait for.
  void drain() override {}

 private:
  static constexpr uint32_t kPollsPerMark = 16;

  // A range of order_: runners that use the same FIFO.
  struct Queue {
    size_t next;
    size_t end;
  };

  void beginCall() {
    runners_.clear();
    for (bool first = true; !waiting_.empty() && (first || waiting_[0].joinsPrevious); first = false) {
      callKind_ = waiting_[0].kind;
      addRunners(waiting_[0]);
      waiting_ = waiting_.subspan(1);
    }
    order_.resize(runners_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](size_t index) { return std::pair(runners_[index].fifoId(), index); });
    for (size_t at = 0; at < order_.size(); ++at) {
      if (at == 0 || runners_[order_[at]].fifoId() != runners_[order_[at - 1]].fifoId()) queues_.push_back({at, at});
      ++queues_.back().end;
    }
  }

  void addRunners(const Work& work) {
    for (int channel = 0; channel < work.channels; ++channel) {
      for (int lane = 0; lane < work.lanes; ++lane) {
        if (runners_.emplace_back(work, channel, lane, context_).done()) runners_.pop_back();
      }
    }
  }

  HostContext context_;
  std::shared_ptr<ExecutorStatus> status_;
  uint32_t stuckPolls_ = 0;
  CallKind callKind_ = CallKind::transfer;
  std::stop_token stop_;
  std::span<const Work> waiting_;
  std::vector<LaneRunner> runners_;
  std::vector<size_t> order_;
  std::vector<Queue> queues_;
};

}  // namespace

std::unique_ptr<Executor> makeHostExecutor(const ExecutorSetup& setup) {
  const SimdLevel simd = chooseSimdLevel(setup.settings);
  logInfo(Subsystem::init, "Host reductions use {} instructions", nameOf(simd));
  return std::make_unique<HostExecutor>(setup, simd);
}

}  // namespace tutti
