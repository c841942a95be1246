#include "comm/init.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/fork.h"
#include "base/wire.h"
#include "bootstrap/rendezvous.h"
#include "comm/handles.h"
#include "device/backend.h"
#include "transport/net/plugin/net_plugin.h"

namespace tutti {
namespace {

// The makings of a child communicator. The settings and the config are read during the API call, since the job may run
// later and on another thread.
struct Child {
  Child(ncclComm_t* where, CommunicatorPtr from, const ncclConfig_t* given, Occasion purpose)
      : out(where),
        parent(std::move(from)),
        occasion(purpose),
        settings(settingsForInit()),
        config((given != nullptr ? Config() : parent->config()).with(given, settings)) {
    *out = nullptr;
  }

  // `members` are the parent's ranks, in the child's order.
  void branch(const std::vector<int>& members, std::string_view lineage) const {
    const Communicator::Use use(parent);
    // The child's init is part of a call on the parent.
    TimeLimits limits(settings);
    limits.init = std::min(limits.init, limits.call);
    const auto rank = static_cast<int>(std::ranges::find(members, parent->rank()) - members.begin());
    make(static_cast<int>(members.size()), rank, lineage, [&](const Bytes& peerInfo) {
      return use.plane().branch(occasion, members, peerInfo, limits, waits.limit(use));
    });
  }

  void make(int ranks, int rank, std::string_view lineage, const Communicator::Bootstrap& bootstrap) const {
    const auto child = std::make_shared<Communicator>(parent->device(), settings, config, ranks, rank);
    child->initialise(bootstrap, waits.stop(), functionOf(occasion),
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
  JobWaits waits{parent, occasion};
};

// A member's ids. Each is empty if it has none.
struct GrowRequest {
  Bytes passed;
  Bytes made;  // By ncclCommGetUniqueId, since the last grow.

  friend auto wireFields(GrowRequest& self) { return std::tie(self.passed, self.made); }
};

// As in NCCL, no member need pass the id, since one of them has made it.
ncclUniqueId theOneId(const std::vector<Bytes>& requests) {
  std::set<Bytes> passed;
  std::set<Bytes> made;
  for (const Bytes& each : requests) {
    const auto request = wire::decode<GrowRequest>(each);
    if (!request.passed.empty()) passed.insert(request.passed);
    if (!request.made.empty()) made.insert(request.made);
  }
  const std::set<Bytes>& ids = passed.empty() ? made : passed;
  if (ids.size() == 1) return fromBytes<ncclUniqueId>(*ids.begin());
  throw Error(ncclInvalidArgument,
              fmt::format("The members have {} different ids. Exactly one of them calls ncclCommGetUniqueId before "
                          "each grow.",
                          ids.size()));
}

struct SplitRequest {
  int color;
  int key;

  friend auto wireFields(SplitRequest& self) { return std::tie(self.color, self.key); }
};

}  // namespace

Settings settingsForInit() {
  // No other rank of this process may read the environment while a plugin changes it.
  struct Turn {
    std::mutex mutex;
  };
  const std::scoped_lock lock(perProcess<Turn>().mutex);
  const Settings settings = Settings::fromEnvironment();
  const std::vector<const NetPluginProbe*> tried = probeNetPlugins(settings, settings.text("NCCL_NET"));
  return std::ranges::any_of(tried, &NetPluginProbe::wasStarted) ? Settings::fromEnvironment() : settings;
}

AsyncJob initJob(ncclComm_t* out, const InitRequest& request) {
  const Settings settings = settingsForInit();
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
    for (const Bytes& each : use.plane().allGather(Occasion::split, members, own, child.waits.limit(use)))
      requests.push_back(wire::decode<SplitRequest>(each));
    const int splitCount = child.parent->countSplit();
    if (color == NCCL_SPLIT_NOCOLOR) return;
    std::erase_if(members, [&](int rank) { return requests[rank].color != color; });
    std::ranges::stable_sort(members, {}, [&](int rank) { return requests[rank].key; });
    child.branch(members, fmt::format("splitCount {} color {} key {}", splitCount, color, key));
  };
  return child.waits.job(run);
}

AsyncJob shrinkJob(ncclComm_t* out, const CommunicatorPtr& parent, std::span<const int> excluded,
                   const ncclConfig_t* config, bool cancelsParent) {
  // A bad config must be refused before the parent's work is cancelled, but the child's token must be taken after.
  Child child(out, parent, config, Occasion::shrink);
  std::vector<int> members = Communicator::Use(parent).plane().everyone();
  std::erase_if(members, [&](int rank) { return std::ranges::count(excluded, rank) != 0; });
  if (cancelsParent) parent->cancelWork();
  child.waits = JobWaits(parent, Occasion::shrink);
  const auto run = [child, members, cancelsParent] {
    child.branch(members, fmt::format("excluded {}", child.parent->ranks() - members.size()));
    if (cancelsParent) Communicator::Use(child.parent).plane().tellExcluded(members);
  };
  return child.waits.job(run);
}

// The members learn the id from each other, and then meet the newcomers at its bootstrap root, as in any init.
AsyncJob growJob(ncclComm_t* out, const CommunicatorPtr& parent, int ranks, const ncclUniqueId* id,
                 const ncclConfig_t* config) {
  const Child child(out, parent, config, Occasion::grow);
  if (id != nullptr) checkUniqueId(*id, child.settings);
  const GrowRequest request{.passed = id != nullptr ? toBytes(*id) : Bytes(), .made = parent->exchangeGrowId({})};
  const auto run = [child, ranks, own = wire::encode(request)] {
    const Communicator::Use use(child.parent);
    const ncclUniqueId shared =
        theOneId(use.plane().allGather(Occasion::grow, use.plane().everyone(), own, child.waits.limit(use)));
    const int rank = child.parent->rank();
    child.make(ranks, rank, fmt::format("added {}", ranks - child.parent->ranks()), [&](const Bytes& peerInfo) {
      return joinRendezvous(shared, ranks, rank, peerInfo, child.settings, child.waits.stop());
    });
  };
  return child.waits.job(run);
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
