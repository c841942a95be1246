// The entry points that only answer: versions, errors, and facts about a communicator.
#include <tutti.h>

#include "api/entry.h"
#include "base/log.h"
#include "comm/communicator.h"
#include "comm/handles.h"
#include "device/backend.h"

using namespace tutti;

namespace {

CommunicatorPtr findInitialised(ncclComm_t comm) {
  CommunicatorPtr communicator = findCommunicator(comm);
  communicator->requireInitialised();
  return communicator;
}

Collective findCollective(const char* name) {
  if (const std::optional<Collective> named = collectiveNamed(notNull(name, "collective"))) return *named;
  throw Error(ncclInvalidArgument, fmt::format("collective \"{}\" is unknown. Write it as AllReduce or Send.", name));
}

}  // namespace

ncclResult_t pncclGetVersion(int* version) {
  return entry([&] { *notNull(version, "version") = NCCL_VERSION_CODE; });
}
TUTTI_EXPORT(ncclGetVersion);

const char* pncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error (ncclGetLastError says which)";
    case ncclSystemError: return "unhandled system error (ncclGetLastError says which)";
    case ncclInternalError: return "internal error (a bug in Tutti; ncclGetLastError has the details)";
    case ncclInvalidArgument: return "invalid argument (ncclGetLastError says which)";
    case ncclInvalidUsage: return "invalid usage (ncclGetLastError says why)";
    case ncclRemoteError: return "remote process exited or could not be reached";
    case ncclInProgress: return "NCCL operation in progress";
    case ncclTimeout: return "timeout";
    default: return "unknown result code";
  }
}
TUTTI_EXPORT(ncclGetErrorString);

const char* pncclGetLastError(ncclComm_t /*comm*/) {
  // A copy for each thread, so that another thread's warning cannot change the text under the caller.
  thread_local std::array<char, 2048> text{};
  entry([] { text[lastWarning().copy(text.data(), text.size() - 1)] = '\0'; });
  return text.data();
}
TUTTI_EXPORT(ncclGetLastError);

void pncclResetDebugInit() { entry(resetLog); }
TUTTI_EXPORT(ncclResetDebugInit);

ncclResult_t pncclCommCount(ncclComm_t comm, int* count) {
  return entry([&] { *notNull(count, "count") = findInitialised(comm)->ranks(); });
}
TUTTI_EXPORT(ncclCommCount);

ncclResult_t pncclCommCuDevice(ncclComm_t comm, int* device) {
  return entry([&] { *notNull(device, "device") = findInitialised(comm)->device()->info().ordinal; });
}
TUTTI_EXPORT(ncclCommCuDevice);

ncclResult_t pncclCommUserRank(ncclComm_t comm, int* rank) {
  return entry([&] { *notNull(rank, "rank") = findInitialised(comm)->rank(); });
}
TUTTI_EXPORT(ncclCommUserRank);

ncclResult_t pncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return entry([&] { *notNull(state, "asyncError") = findCommunicator(comm)->asyncError(); });
}
TUTTI_EXPORT(ncclCommGetAsyncError);

ncclResult_t pncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value) {
  return entry([&] {
    const Communicator::Use use(findInitialised(comm));
    const MemoryUse memory = use.engine().memoryUse();
    const std::array<uint64_t, 4> stats = {memory.releasable, use.communicator()->isSuspended(), memory.kept,
                                           memory.releasable + memory.kept};
    if (static_cast<unsigned>(stat) >= stats.size())
      throw Error(ncclInvalidArgument, fmt::format("stat is {}, but must be from 0 to 3.", static_cast<int>(stat)));
    *notNull(value, "value") = stats[stat];
  });
}
TUTTI_EXPORT(ncclCommMemStats);

const char* tuttiGetVersion() { return TUTTI_VERSION; }

ncclResult_t tuttiGetBackend(tuttiBackend_t* backend) {
  return entry([&] {
    *notNull(backend, "backend") =
        chooseBackend(Settings::fromEnvironment()) == Backend::cuda ? tuttiBackendCuda : tuttiBackendHost;
  });
}

ncclResult_t tuttiCommGetPlan(ncclComm_t comm, const char* collective, size_t count, ncclDataType_t type,
                              tuttiPlan_t* plan) {
  return entry([&] {
    const Communicator::Use use(findInitialised(comm));
    const Plan chosen = use.engine().plan({findCollective(collective), checkedBytes(count, type, 1)});
    *notNull(plan, "plan") = {chosen.algorithm->row.family, nameOf(chosen.protocol), chosen.estimate.channels};
  });
}

ncclResult_t tuttiCommGetCandidates(ncclComm_t comm, const char* collective, size_t count, ncclDataType_t type,
                                    tuttiCandidate_t* candidates, int* number) {
  return entry([&] {
    const Communicator::Use use(findInitialised(comm));
    const Planner& planner = use.engine().planner;
    const Collective named = findCollective(collective);
    const size_t bytes = checkedBytes(count, type, 1);
    const Plan winner = use.engine().plan({named, bytes});
    const int room = std::exchange(*notNull(number, "number"), 0);
    for (const Planner::Candidate& candidate : planner.candidates({named, bytes})) {
      const Plan& plan = candidate.plan;
      if (!candidate.mayBeMeasured() || ++*number > room) continue;
      notNull(candidates, "candidates")[*number - 1] = {plan.algorithm->row.name, nameOf(plan.protocol),
                                                        plan.estimate.channels, plan.isSameChoice(winner),
                                                        plan.micros()};
    }
  });
}

ncclResult_t tuttiCommDescribe(ncclComm_t comm, tuttiDescription_t* description) {
  return entry([&] {
    const Communicator::Use use(findInitialised(comm));
    const Engine& engine = use.engine();
    *notNull(description, "description") = {};
    modelOf(engine.topology.peerTable().peers[engine.rank].device)
        .copy(description->device, sizeof description->device - 1);
    describeJob(engine.topology, engine.planner.routing()).copy(description->job, sizeof description->job - 1);
  });
}
