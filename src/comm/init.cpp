#include "comm/init.h"

#include <algorithm>
#include <cstring>

#include "base/wire.h"
#include "bootstrap/rendezvous.h"
#include "comm/handles.h"

namespace tutti {
namespace {

// A job's waits end when its owner is aborted, or when the job is undone.
class Cancellation {
 public:
  explicit Cancellation(const std::stop_token& life) : onAbort_(life, [this] { request(); }) {}

  void request() { source_.request_stop(); }
  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::stop_callback<std::function<void()>> onAbort_;
};

// What a child will be made from, read when the call is made.
struct Child {
  Child(ncclComm_t* where, CommunicatorPtr from, const ncclConfig_t* given)
      : out(where),
        parent(std::move(from)),
        settings(Settings::fromEnvironment()),
        config((given != nullptr ? Config() : parent->config()).with(given, settings)) {
    *out = nullptr;
  }

  std::stop_token stop() const { return cancellation->token(); }
  AsyncJob job(std::function<void()> run) const {
    return {parent, std::move(run), [undone = cancellation] { undone->request(); }};
  }

  // `members` are the parent's ranks, in the child's order.
  void make(const std::vector<int>& members, std::string_view origin, std::string_view lineage) const {
    const auto rank = static_cast<int>(std::ranges::find(members, parent->rank()) - members.begin());
    const auto child =
        std::make_shared<Communicator>(parent->device(), settings, config, static_cast<int>(members.size()), rank);
    const Communicator::Use use(parent);
    const auto bootstrap = [&](const Bytes& peerInfo) {
      return use.plane().branch(members, peerInfo, TimeLimits(settings), {stop()});
    };
    child->initialise(bootstrap, stop(), origin,
                      fmt::format("parent {} {}", static_cast<void*>(parent->handle()), lineage));
    child->endBackgroundTask();
    publishHandle(child->handle(), child);
    *out = child->handle();
  }

  ncclComm_t* out;
  CommunicatorPtr parent;
  Settings settings;
  Config config;
  std::shared_ptr<Cancellation> cancellation = std::make_shared<Cancellation>(parent->lifeToken());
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

  // One host is enough at any scale, because it keeps a bounded number of connections. Rank i sends away the host of id
  // i.
  const ncclUniqueId id = request.ids[0];
  const ncclUniqueId unusedId = request.ids[request.rank < std::ssize(request.ids) ? request.rank : 0];
  const auto run = [communicator, id, unusedId, origin = request.origin] {
    Communicator& self = *communicator;
    const auto bootstrap = [&](const Bytes& peerInfo) {
      if (std::memcmp(&unusedId, &id, sizeof id) != 0) dismissRoot(unusedId, self.settings(), self.lifeToken());
      return joinRendezvous(id, self.ranks(), self.rank(), peerInfo, self.settings(), self.lifeToken());
    };
    self.initialise(bootstrap, self.lifeToken(), origin);
    if (self.config().blocking) self.endBackgroundTask();
  };
  const auto undo = [communicator, out] {
    // If another thread has aborted it, that thread may be reading `*out`.
    if (!communicator->lifeToken().stop_requested()) *out = nullptr;
    communicator->abort();
  };
  publishHandle(communicator->handle(), communicator);
  *out = communicator->handle();
  return {communicator, run, undo};
}

AsyncJob splitJob(ncclComm_t* out, const CommunicatorPtr& parent, int color, int key, const ncclConfig_t* config) {
  const Child child(out, parent, config);
  const auto run = [child, color, key] {
    const Communicator::Use use(child.parent);
    std::vector<int> members = use.plane().everyone();
    const Bytes own = wire::encode(SplitRequest{color, key});
    std::vector<SplitRequest> requests;
    for (const Bytes& each : use.plane().allGather(ControlPlane::Occasion::split, members, own, {child.stop()}))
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
  const Child child(out, parent, config);
  std::vector<int> members = Communicator::Use(parent).plane().everyone();
  std::erase_if(members, [&](int rank) { return std::ranges::count(excluded, rank) != 0; });
  if (cancelsParent) parent->cancelWork();
  const auto run = [child, members] {
    child.make(members, "ncclCommShrink", fmt::format("excluded {}", child.parent->ranks() - members.size()));
  };
  return child.job(run);
}

AsyncJob finaliseJob(const CommunicatorPtr& communicator) {
  communicator->markFinalised();
  const auto run = [communicator] {
    Communicator::Use(communicator).engine().executor->drain();
    communicator->requireNoFailure();
  };
  return {communicator, run, [] {}};
}

}  // namespace tutti
