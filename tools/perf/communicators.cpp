#include "perf/communicators.h"

#include <thread>

#include "perf/pretended_nodes.h"
#include "perf/watchdog.h"

namespace tutti::perf {

Communicators::Communicators(const Worker& worker, const Library& library)
    : worker_(worker), library_(library), comms_(worker.ranks().size()) {
  const Watchdog watchdog(worker.options().timeoutSeconds, "initialisation");
  connect();
  for (const auto buffer : {&Rank::send, &Rank::recv}) {
    if (worker.options().registration == Registration::buffers) registerBuffers(buffer);
    if (worker.options().registration == Registration::windows) registerWindows(buffer);
  }
  worker.team().barrier();
  // Cleanup runs in reverse, so this barrier comes first. It keeps a rank from releasing anything while its peers are
  // still communicating with it.
  cleanup_.add([&worker] { worker.team().barrier(); });
}

void Communicators::connect() {
  ncclUniqueId id{};
  const Options& options = worker_.options();
  const int leader = options.split.firstRankOfGroup(worker_.ranks()[0].number) / options.shape.ranksPerThread;
  if (worker_.team().index() == leader) library_.call(library_.getUniqueId, &id);
  id = worker_.team().allGather(id)[leader];
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.CTAPolicy = options.ctaPolicy.value_or(NCCL_CONFIG_UNDEF_INT);

  library_.call(library_.groupStart);
  inTurnOnEachNode(worker_.team(), options, [&] {
    for (size_t i = 0; i < comms_.size(); ++i) {
      const Rank& rank = worker_.ranks()[i];
      rank.device->select();
      if (options.ctaPolicy) {
        library_.call(library_.commInitRankConfig, &comms_[i], options.ranksInGroup(), id, rank.inGroup, &config);
      } else {
        library_.call(library_.commInitRank, &comms_[i], options.ranksInGroup(), id, rank.inGroup);
      }
    }
  });
  library_.call(library_.groupEnd);
  cleanup_.add([this] {
    for (ncclComm_t comm : comms_) library_.call(library_.commDestroy, comm);
  });
}

void Communicators::registerBuffers(std::byte* Rank::*buffer) {
  for (size_t i = 0; i < comms_.size(); ++i) {
    const Rank& rank = worker_.ranks()[i];
    void* handle = nullptr;
    rank.device->select();
    library_.call(library_.commRegister, comms_[i], rank.*buffer, worker_.bufferBytes(), &handle);
    if (handle != nullptr)
      cleanup_.add([this, i, handle] { library_.call(library_.commDeregister, comms_[i], handle); });
  }
}

// Registering a window is a collective call, so a thread with several ranks must make it in a group. The handles are
// valid only after ncclGroupEnd.
void Communicators::registerWindows(std::byte* Rank::*buffer) {
  std::vector<ncclWindow_t> windows(comms_.size());
  library_.call(library_.groupStart);
  for (size_t i = 0; i < comms_.size(); ++i) {
    const Rank& rank = worker_.ranks()[i];
    rank.device->select();
    library_.call(library_.commWindowRegister, comms_[i], rank.*buffer, worker_.bufferBytes(), &windows[i],
                  NCCL_WIN_COLL_SYMMETRIC);
  }
  library_.call(library_.groupEnd);
  cleanup_.add([this, windows] {
    for (size_t i = 0; i < comms_.size(); ++i) {
      if (windows[i] != nullptr) library_.call(library_.commWindowDeregister, comms_[i], windows[i]);
    }
  });
}

void Communicators::wait() const {
  // ncclCommGetAsyncError is called rarely, so that its cost, which differs among libraries, stays out of short
  // timings.
  constexpr unsigned kPollsBetweenChecks = 1024;
  // Pretended nodes have a rank's thread and its proxy on this machine for each rank. Were both to spin, they would
  // take each other's cores for milliseconds at a time.
  const bool leavesTheCore = worker_.options().pretendedNodes > 1;
  unsigned polls = 0;
  for (const Rank& rank : worker_.ranks()) {
    while (!rank.device->isIdle()) {
      if (leavesTheCore) std::this_thread::sleep_for(std::chrono::microseconds(10));
      if (++polls % kPollsBetweenChecks != 0) continue;
      checkHealth();
      std::this_thread::yield();
    }
  }
}

void Communicators::checkHealth() const {
  for (ncclComm_t comm : comms_) {
    ncclResult_t state = ncclSuccess;
    library_.call(library_.commGetAsyncError, comm, &state);
    library_.check(state, "a running operation");
  }
}

}  // namespace tutti::perf
