// The entry points that make and end communicators.
#include "api/entry.h"
#include "bootstrap/rendezvous.h"
#include "comm/communicator.h"
#include "comm/enqueue/group.h"
#include "comm/handles.h"
#include "comm/init.h"
#include "comm/suspension.h"
#include "device/backend.h"

using namespace tutti;

namespace {

// ncclCommInitAll starts a thread for each rank.
constexpr int kMostRanksOfInitAll = 1024;

void checkRankCount(int ranks, const char* name, int most = kMaxRanks) {
  if (ranks < 1) throw Error(ncclInvalidArgument, fmt::format("{} is {}, but must be at least 1.", name, ranks));
  if (ranks > most)
    throw Error(ncclInvalidArgument, fmt::format("{} is {}, but must be at most {}.", name, ranks, most));
}

ncclResult_t initRank(ncclComm_t* comm, int ranks, int rank, int idCount, const ncclUniqueId* ids,
                      const ncclConfig_t* config, const char* origin) {
  const auto body = [&] {
    *notNull(comm, "comm") = nullptr;
    checkRankCount(ranks, "nranks");
    checkRank(rank, ranks, "rank");
    if (idCount < 1 || idCount > ranks) {
      throw Error(ncclInvalidArgument,
                  fmt::format("nId is {}, but must be from 1 to nranks, which is {}.", idCount, ranks));
    }
    const std::span<const ncclUniqueId> allIds(notNull(ids, idCount == 1 ? "id" : "ids"), idCount);
    return issue(initJob(comm, {.origin = origin, .ranks = ranks, .rank = rank, .ids = allIds, .config = config}));
  };
  return entry<InGroup::failsGroup>(body, origin);
}

// Every device is opened before any rank starts its init. Otherwise the other ranks would wait for one that had failed.
std::vector<int> checkedDevices(int count, const int* list, const Settings& settings) {
  std::vector<int> devices;
  const Backend backend = chooseBackend(settings);
  for (int rank = 0; rank < count; ++rank) {
    const int device = devices.emplace_back(list != nullptr ? list[rank] : rank);
    if (device < 0)
      throw Error(ncclInvalidArgument, fmt::format("devlist[{}] is {}, which is not a device.", rank, device));
    openDevice(backend, device);
  }
  return devices;
}

void checkExcluded(std::span<const int> excluded, const Communicator& parent) {
  for (const int rank : excluded) {
    checkRank(rank, parent.ranks(), "An entry of exclude");
    if (rank == parent.rank()) {
      throw Error(
          ncclInvalidArgument,
          fmt::format("exclude names rank {}, which is the caller. Only the ranks that stay call ncclCommShrink.",
                      rank));
    }
  }
}

}  // namespace

ncclResult_t pncclGetUniqueId(ncclUniqueId* id) {
  return entry([&] {
    notNull(id, "id");
    *id = makeUniqueId(Settings::fromEnvironment());
  });
}
TUTTI_EXPORT(ncclGetUniqueId);

ncclResult_t pncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank) {
  return initRank(comm, nranks, rank, 1, &id, nullptr, "ncclCommInitRank");
}
TUTTI_EXPORT(ncclCommInitRank);

ncclResult_t pncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return initRank(comm, nranks, rank, 1, &id, config, "ncclCommInitRankConfig");
}
TUTTI_EXPORT(ncclCommInitRankConfig);

ncclResult_t pncclCommInitRankScalable(ncclComm_t* comm, int nranks, int rank, int nId, ncclUniqueId* ids,
                                       ncclConfig_t* config) {
  return initRank(comm, nranks, rank, nId, ids, config, "ncclCommInitRankScalable");
}
TUTTI_EXPORT(ncclCommInitRankScalable);

ncclResult_t pncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist) {
  return entry<InGroup::failsGroup>([&] {
    notNull(comms, "comms");
    checkRankCount(ndev, "ndev", kMostRanksOfInitAll);
    const Settings settings = settingsForInit();
    const std::vector<int> devices = checkedDevices(ndev, devlist, settings);
    const ncclUniqueId id = makeUniqueId(settings);
    std::vector<AsyncJob> jobs;
    jobs.reserve(ndev);
    for (int rank = 0; rank < ndev; ++rank) {
      const InitRequest request{.origin = "ncclCommInitAll",
                                .ranks = ndev,
                                .rank = rank,
                                .ids = {&id, 1},
                                .device = devices[rank],
                                .mustBlock = true};
      jobs.push_back(initJob(&comms[rank], request));
    }
    return runJobs(jobs);
  });
}
TUTTI_EXPORT(ncclCommInitAll);

ncclResult_t pncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config) {
  return entry<InGroup::failsGroup>([&] {
    const CommunicatorPtr parent = findCommunicator(comm);
    parent->requireInitialised();
    return issue(splitJob(notNull(newcomm, "newcomm"), parent, color, key, config));
  });
}
TUTTI_EXPORT(ncclCommSplit);

ncclResult_t pncclCommShrink(ncclComm_t comm, int* exclude, int nExclude, ncclComm_t* newcomm, ncclConfig_t* config,
                             int flags) {
  return entry<InGroup::failsGroup>([&] {
    const CommunicatorPtr parent = findCommunicator(comm);
    parent->requireInitialised();
    checkRankCount(nExclude, "nExclude");
    const std::span<const int> excluded(notNull(exclude, "exclude"), nExclude);
    checkExcluded(excluded, *parent);
    if (flags != NCCL_SHRINK_DEFAULT && flags != NCCL_SHRINK_ABORT) {
      throw Error(ncclInvalidArgument,
                  fmt::format("flags is {}, but must be NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT.", flags));
    }
    return issue(shrinkJob(notNull(newcomm, "newcomm"), parent, excluded, config, flags == NCCL_SHRINK_ABORT));
  });
}
TUTTI_EXPORT(ncclCommShrink);

ncclResult_t pncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id) {
  return entry([&] {
    const CommunicatorPtr communicator = findCommunicator(comm);
    communicator->requireInitialised();
    notNull(id, "id");
    *id = makeUniqueId(Settings::fromEnvironment());
    communicator->exchangeGrowId(toBytes(*id));
  });
}
TUTTI_EXPORT(ncclCommGetUniqueId);

ncclResult_t pncclCommGrow(ncclComm_t comm, int nranks, const ncclUniqueId* id, int rank, ncclComm_t* newcomm,
                           ncclConfig_t* config) {
  if (comm == nullptr) return initRank(newcomm, nranks, rank, 1, id, config, "ncclCommGrow");
  return entry<InGroup::failsGroup>([&] {
    const CommunicatorPtr parent = findCommunicator(comm);
    parent->requireInitialised();
    checkRankCount(nranks, "nranks");
    if (nranks <= parent->ranks()) {
      throw Error(ncclInvalidArgument,
                  fmt::format("nranks is {}, but must be above the {} ranks that comm has.", nranks, parent->ranks()));
    }
    if (rank != -1)
      throw Error(ncclInvalidArgument, fmt::format("rank is {}, but a member keeps its rank, and passes -1.", rank));
    return issue(growJob(notNull(newcomm, "newcomm"), parent, nranks, id, config));
  });
}
TUTTI_EXPORT(ncclCommGrow);

ncclResult_t pncclCommSuspend(ncclComm_t comm, int flags) {
  return entry<InGroup::failsGroup>([&] {
    const CommunicatorPtr communicator = findCommunicator(comm);
    if (flags != 0 && flags != NCCL_SUSPEND_MEM)
      throw Error(ncclInvalidArgument, fmt::format("flags is {}, but must be NCCL_SUSPEND_MEM or 0.", flags));
    communicator->requireAbleToWork();
    return flags == 0 ? ncclSuccess : issue(suspendJob(communicator));
  });
}
TUTTI_EXPORT(ncclCommSuspend);

ncclResult_t pncclCommResume(ncclComm_t comm) {
  return entry<InGroup::failsGroup>([&] {
    const CommunicatorPtr communicator = findCommunicator(comm);
    communicator->requireInitialised();
    communicator->requireSuspended();
    return issue(resumeJob(communicator));
  });
}
TUTTI_EXPORT(ncclCommResume);

ncclResult_t pncclCommFinalize(ncclComm_t comm) {
  return entry([&] { return comm == nullptr ? ncclSuccess : issue(finaliseJob(findCommunicator(comm))); });
}
TUTTI_EXPORT(ncclCommFinalize);

ncclResult_t pncclCommDestroy(ncclComm_t comm) {
  return entry([&] {
    if (comm != nullptr) destroyInOrder(findCommunicator(comm));
  });
}
TUTTI_EXPORT(ncclCommDestroy);

ncclResult_t pncclCommAbort(ncclComm_t comm) {
  return entry([&] {
    if (comm != nullptr) findCommunicator(comm)->abort();
  });
}
TUTTI_EXPORT(ncclCommAbort);

ncclResult_t pncclCommRevoke(ncclComm_t comm, int flags) {
  return entry([&] {
    if (comm == nullptr) return ncclSuccess;
    if (flags != NCCL_REVOKE_DEFAULT)
      throw Error(ncclInvalidArgument, fmt::format("flags is {}, but must be NCCL_REVOKE_DEFAULT.", flags));
    return findCommunicator(comm)->revoke();
  });
}
TUTTI_EXPORT(ncclCommRevoke);
