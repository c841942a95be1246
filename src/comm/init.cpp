#include "comm/init.h"

#include <algorithm>
#include <cstring>

#include "base/wire.h"
#include "bootstrap/rendezvous.h"
#include "comm/handles.h"
#include "device/backend.h"

namespace tutti {
namespace {

// A stop token for a job's waits, which is stopped with `cause` or when the job is undone.
class Cancellation {
 public:
  explicit Cancellation(const std::stop_token& cause) : onCause_(cause, [this] { request(); }) {}

  void request() { source_.request_stop(); }
  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::stop_callback<std::function<void()>> onCause_;
};

// The makings of a child communicator. The settings and the config are read during the API call, since the job may run
// later and on another thread.
struct Child {
  Child(ncclComm_t* where, CommunicatorPtr from, const ncclConfig_t* given, Occasion purpose)
      : out(where),
        parent(std::move(from)),
        occasion(purpose),
        settings(Settings::fromEnvironment()),
        config((given != nullptr ? Config() : parent->config()).with(given, settings)) {
    *out = nullptr;
  }

  std::stop_token stop() const { return cancellation->token(); }
  // A shrink is how ranks recover, so it takes no notice of a failure or a revoke, unless that is of this rank itself.
  GatherLimit limit(const Communicator::Use& use) const {
    const bool blamesRevoked = occasion != Occasion::shrink && !parent->isRevoked();
    return {stop(),
            [&health = use.health(), blamesRevoked](const std::vector<int>& among) {
              return health.findDeparted(among, blamesRevoked);
            },
            [this] { return parent->explainStop(); }};
  }
  AsyncJob job(std::function<void()> run) const {
    return {parent, std::move(run), [undone = cancellation] { undone->request(); }};
  }

  // `members` are the parent's ranks, in the child's order.
  void make(const std::vector<int>& members, std::string_view origin, std::string_view lineage) const {
    const auto rank = static_cast<int>(std::ranges::find(members, parent->rank()) - members.begin());
    const auto child =
        std::make_shared<Communicator>(parent->device(), settings, config, static_cast<int>(members.size()), rank);
    const Communicator::Use use(parent);
    // The child's init is part of a call on the parent.
    TimeLimits limits(settings);
    limits.init = std::min(limits.init, limits.call);
    const auto bootstrap = [&](const Bytes& peerInfo) {
      return use.plane().branch(occasion, members, peerInfo, limits, limit(use));
    };
    child->initialise(bootstrap, stop(), origin,
                      fmt::format("parent {} {}", static_cast<void*>(parent->handle()), lineage));
    child->endBackgroundTask();
    publishHandle(child->handle(), child);
    *out = child->handle();
  }

  ncclComm_t* out;
  CommunicatorPtr parent;
  Occasion occasion;
  Settings settings;
  Config config;
  std::shared_ptr<Cancellation> cancellation =
      std::make_shared<Cancellation>(parent->tokenForJob(occasion != Occasion::shrink));
};

struct SplitRequest {
  int color;
  int key;

  friend auto wireFields(SplitRequest& self) { return std::tie(self.color, self.key); }
};

}  // namespace

AsyncJob initJob(ncclComm_t* out, const InitRequest& request) {
  const Settings settings = Settings::fromEnvironment();
  Config config = Config().with(request.config, settings);
  config.blocking |= request.mustBlock;
  for (const ncclUniqueId& id : request.ids) checkUniqueId(id, settings);
  const auto communicator = std::make_shared<Communicator>(openDevice(chooseBackend(settings), request.device),
                                                           settings, config, request.ranks, request.rank);

  // Only the first id's bootstrap root is used, since its connections are bounded at any scale. Rank i tells the root
  // of id i to exit.
  const ncclUniqueId id = request.ids[0];
  const ncclUniqueId unusedId = request.ids[request.rank < std::ssize(request.ids) ? request.rank : 0];
  const auto run = [communicator, id, unusedId, stop = communicator->tokenForJob(false), origin = request.origin] {
    Communicator& self = *communicator;
    const auto bootstrap = [&](const Bytes& peerInfo) {
      if (std::memcmp(&unusedId, &id, sizeof id) != 0) dismissRoot(unusedId, self.settings(), stop);
      return joinRendezvous(id, self.ranks(), self.rank(), peerInfo, self.settings(), stop);
    };
    self.initialise(bootstrap, stop, origin);
    if (self.config().blocking) self.endBackgroundTask();
  };
  const auto undo = [communicator, out] {
    // If another thread has aborted the communicator, that thread may be reading `*out`, so it is left alone.
    if (!communicator->isAborted()) *out = nullptr;
    communicator->abort();
  };
  publishHandle(communicator->handle(), communicator);
  *out = communicator->handle();
  return {communicator, run, undo};
}

AsyncJob splitJob(ncclComm_t* out, const CommunicatorPtr& parent, int color, int key, const ncclConfig_t* config) {
  const Child child(out, parent, config, Occasion::splitChild);
  const auto run = [child, color, key] {
    const Communicator::Use use(child.parent);
    std::vector<int> members = use.plane().everyone();
    const Bytes own = wire::encode(SplitRequest{color, key});
    std::vector<SplitRequest> requests;
    for (const Bytes& each : use.plane().allGather(Occasion::split, members, own, child.limit(use)))
      requests.push_back(wire::decode<SplitRequest>(each));
    const int splitCount = child.parent->countSplit();
    if (color == NCCL_SPLIT_NOCOLOR) return;
    std::erase_if(members, [&](int rank) { return requests[rank].color != color; });
    std::ranges::stable_sort(members, {}, [&](int rank) { return requests[rank].key; });
    child.make(members, "ncclCommSplit", fmt::format("splitCount {} color {} key {}", splitCount, color, key));
  };
  return child.job(run);
}

AsyncJob shrinkJob(ncclComm_t* out, const CommunicatorPtr& parent, std::span<const int> excluded,
                   const ncclConfig_t* config, bool cancelsParent) {
  // A bad config must be refused before the parent's work is cancelled, but the child's token must be taken after.
  Child child(out, parent, config, Occasion::shrink);
  std::vector<int> members = Communicator::Use(parent).plane().everyone();
  std::erase_if(members, [&](int rank) { return std::ranges::count(excluded, rank) != 0; });
  if (cancelsParent) parent->cancelWork();
  child.cancellation = std::make_shared<Cancellation>(parent->tokenForJob(false));
  const auto run = [child, members, cancelsParent] {
    child.make(members, "ncclCommShrink", fmt::format("excluded {}", child.parent->ranks() - members.size()));
    if (cancelsParent) Communicator::Use(child.parent).plane().tellExcluded(members);
  };
  return child.job(run);
}

AsyncJob finaliseJob(const CommunicatorPtr& communicator) {
  communicator->markFinalised();
  const auto run = [communicator] {
    const Communicator::Use use(communicator);
    if (const std::optional<Error> undelivered = communicator->deliverLastData()) throw Error(*undelivered);
    communicator->requireNoFailure();
  };
  return {communicator, run, [] {}};
}

}  // namespace tutti
