// The host functions of NCCL's device-side API. Tutti has no symmetric memory, so they answer as NCCL does on a machine
// without it, or report that they are unsupported.
#include <nccl_device.h>

#include "api/entry.h"
#include "comm/communicator.h"
#include "comm/handles.h"

using namespace tutti;

namespace {

ncclResult_t unsupported(const char* function = __builtin_FUNCTION()) {
  return entry(
      [] { throw Error(ncclInvalidUsage, "The device-side API is not supported: Tutti has no symmetric memory."); },
      function);
}

// These functions cannot return an error, so for a bad handle they log one and give an empty team.
ncclTeam_t worldOf(ncclComm_t comm, const char* function = __builtin_FUNCTION()) {
  ncclTeam_t team{};
  const auto fill = [&] {
    const CommunicatorPtr communicator = findCommunicator(comm);
    team = {communicator->ranks(), communicator->rank(), 1};
  };
  entry(fill, function);
  return team;
}

int distanceFromCaller(ncclTeam_t team, int rank) { return (rank - team.rank) * team.stride; }

}  // namespace

ncclTeam_t pncclTeamWorld(ncclComm_t comm) { return worldOf(comm); }
TUTTI_EXPORT(ncclTeamWorld);

ncclTeam_t pncclTeamLsa(ncclComm_t comm) { return worldOf(comm).nRanks == 0 ? ncclTeam_t{} : ncclTeam_t{1, 0, 1}; }
TUTTI_EXPORT(ncclTeamLsa);

// A rail has one rank from each load/store accessible (LSA) team. Here each such team is one rank, so a rail has them
// all.
ncclTeam_t pncclTeamRail(ncclComm_t comm) { return worldOf(comm); }
TUTTI_EXPORT(ncclTeamRail);

int pncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) {
  return worldOf(comm).rank + distanceFromCaller(team, rank);
}
TUTTI_EXPORT(ncclTeamRankToWorld);

int pncclTeamRankToLsa(ncclComm_t /*comm*/, ncclTeam_t team, int rank) { return distanceFromCaller(team, rank); }
TUTTI_EXPORT(ncclTeamRankToLsa);

// A slot carries eight bytes of an element.
int pncclLLA2ACalcSlots(int maxElements, int maxElementSize) { return maxElements * ((maxElementSize + 7) / 8); }
TUTTI_EXPORT(ncclLLA2ACalcSlots);

ncclResult_t pncclDevCommCreate(ncclComm_t, const void*, void*) { return unsupported(); }
TUTTI_EXPORT(ncclDevCommCreate);

ncclResult_t pncclDevCommDestroy(ncclComm_t, const void*) { return unsupported(); }
TUTTI_EXPORT(ncclDevCommDestroy);

ncclResult_t pncclLsaBarrierCreateRequirement(ncclTeam_t, int, void*, void*) { return unsupported(); }
TUTTI_EXPORT(ncclLsaBarrierCreateRequirement);

ncclResult_t pncclGinBarrierCreateRequirement(ncclComm_t, ncclTeam_t, int, void*, void*) { return unsupported(); }
TUTTI_EXPORT(ncclGinBarrierCreateRequirement);

ncclResult_t pncclLLA2ACreateRequirement(int, int, void*, void*) { return unsupported(); }
TUTTI_EXPORT(ncclLLA2ACreateRequirement);
