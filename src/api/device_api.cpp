// The host functions of NCCL's device-side API, its one-sided calls and its encryption. Tutti has none of those, so
// they answer as NCCL does on a machine without them, or report that they are unsupported.
#include <nccl_device.h>

#include <cstring>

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

ncclResult_t oneSided(const char* function = __builtin_FUNCTION()) {
  return entry<InGroup::failsGroup>(
      [] { throw Error(ncclInvalidArgument, "One-sided calls are not supported. Use ncclSend and ncclRecv."); },
      function);
}

struct WindowPlace {
  CommunicatorPtr communicator;
  std::byte* address;
};

// These functions are given no communicator, so each is asked whether the window is its own.
WindowPlace placeIn(ncclWindow_t window, size_t offset) {
  for (const CommunicatorPtr& communicator : liveCommunicators()) {
    const std::span<std::byte> memory = communicator->findWindow(window);
    if (memory.empty()) continue;
    if (offset >= memory.size())
      throw Error(ncclInvalidArgument,
                  fmt::format("offset is {}, but the window has {} bytes.", offset, memory.size()));
    return {communicator, memory.data() + offset};
  }
  throw Error(ncclInvalidArgument, fmt::format("window {} is not registered.", static_cast<void*>(window)));
}

ncclResult_t noMulticast(ncclWindow_t window, size_t offset, void** address,
                         const char* function = __builtin_FUNCTION()) {
  const auto answer = [&] {
    *notNull(address, "address") = nullptr;
    placeIn(window, offset);
  };
  return entry(answer, function);
}

// In a caller built against an older release, the bytes beyond these are not fields.
size_t propertiesSizeIn(unsigned version) {
  if (version <= NCCL_VERSION(2, 29, 3)) return offsetof(ncclCommProperties_t, hostRmaSupport);
  return version < NCCL_VERSION(2, 31, 0) ? offsetof(ncclCommProperties_t, commHash) : sizeof(ncclCommProperties_t);
}

}  // namespace

ncclResult_t pncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties) {
  return entry([&] {
    const CommunicatorPtr communicator = findCommunicator(comm);
    communicator->requireInitialised();
    if (notNull(properties, "properties")->magic != NCCL_API_MAGIC)
      throw Error(ncclInvalidUsage,
                  "properties has the wrong magic number. Start it from NCCL_COMM_PROPERTIES_INITIALIZER.");
    const int device = communicator->device()->info().ordinal;
    const ncclCommProperties_t all{.size = properties->size,
                                   .magic = properties->magic,
                                   .version = properties->version,
                                   .rank = communicator->rank(),
                                   .nRanks = communicator->ranks(),
                                   .cudaDev = device,
                                   .nvmlDev = device,
                                   .nLsaTeams = communicator->ranks(),
                                   .commHash = Communicator::Use(communicator).plane().id()};
    std::memcpy(properties, &all, std::min(all.size, propertiesSizeIn(all.version)));
  });
}
TUTTI_EXPORT(ncclCommQueryProperties);

ncclTeam_t pncclTeamWorld(ncclComm_t comm) { return worldOf(comm); }
TUTTI_EXPORT(ncclTeamWorld);

ncclTeam_t pncclTeamLsa(ncclComm_t comm) { return worldOf(comm).nRanks == 0 ? ncclTeam_t{} : ncclTeam_t{1, 0, 1}; }
TUTTI_EXPORT(ncclTeamLsa);

// A rail has one rank from each load/store accessible (LSA) team. Here each such team is one rank, so a rail has them
// all.
ncclTeam_t pncclTeamRail(ncclComm_t comm) { return worldOf(comm); }
TUTTI_EXPORT(ncclTeamRail);

ncclTeam_t pncclTeamCft(ncclComm_t comm, int /*mode*/) { return pncclTeamLsa(comm); }
TUTTI_EXPORT(ncclTeamCft);

ncclTeam_t pncclTeamCftMultimem(ncclComm_t comm) { return pncclTeamLsa(comm); }
TUTTI_EXPORT(ncclTeamCftMultimem);

int pncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) {
  return worldOf(comm).rank + distanceFromCaller(team, rank);
}
TUTTI_EXPORT(ncclTeamRankToWorld);

int pncclTeamRankToLsa(ncclComm_t /*comm*/, ncclTeam_t team, int rank) { return distanceFromCaller(team, rank); }
TUTTI_EXPORT(ncclTeamRankToLsa);

// A slot carries eight bytes of an element.
int pncclLLA2ACalcSlots(int maxElements, int maxElementSize) { return maxElements * ((maxElementSize + 7) / 8); }
TUTTI_EXPORT(ncclLLA2ACalcSlots);

ncclResult_t pncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void** address) {
  return entry([&] {
    *notNull(address, "address") = nullptr;
    const WindowPlace place = placeIn(window, offset);
    checkRank(peer, place.communicator->ranks(), "peer");
    if (peer == place.communicator->rank()) *address = place.address;
  });
}
TUTTI_EXPORT(ncclGetPeerDevicePointer);

ncclResult_t pncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsaRank, void** address) {
  return entry([&] {
    *notNull(address, "address") = nullptr;
    checkRank(lsaRank, 1, "lsaRank");
    *address = placeIn(window, offset).address;
  });
}
TUTTI_EXPORT(ncclGetLsaDevicePointer);

ncclResult_t pncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void** address) {
  return noMulticast(window, offset, address);
}
TUTTI_EXPORT(ncclGetLsaMultimemDevicePointer);

ncclResult_t pncclGetMultimemDevicePointer(ncclWindow_t window, size_t offset, ncclMultimemHandle_t /*multimem*/,
                                           void** address) {
  return noMulticast(window, offset, address);
}
TUTTI_EXPORT(ncclGetMultimemDevicePointer);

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

ncclResult_t pncclGinOutboxCreateRequirement(int, int, void*, void*) { return unsupported(); }
TUTTI_EXPORT(ncclGinOutboxCreateRequirement);

ncclResult_t pncclGinInboxA2ACreateRequirement(ncclTeam_t, int, int, void*, void*) { return unsupported(); }
TUTTI_EXPORT(ncclGinInboxA2ACreateRequirement);

ncclResult_t pncclGetPeerDeviceLeInfo(ncclWindow_t, size_t, int, uint32_t*, size_t*) { return unsupported(); }
TUTTI_EXPORT(ncclGetPeerDeviceLeInfo);

ncclResult_t pncclGetMultimemDeviceLeInfo(ncclWindow_t, size_t, uint32_t*, size_t*) { return unsupported(); }
TUTTI_EXPORT(ncclGetMultimemDeviceLeInfo);

ncclResult_t pncclGetCftDeviceLeInfo(ncclWindow_t, size_t, int, ncclTeam_t, uint32_t*, size_t*) {
  return unsupported();
}
TUTTI_EXPORT(ncclGetCftDeviceLeInfo);

ncclResult_t pncclPutSignal(const void*, size_t, ncclDataType_t, int, ncclWindow_t, size_t, int, int, unsigned,
                            ncclComm_t, cudaStream_t) {
  return oneSided();
}
TUTTI_EXPORT(ncclPutSignal);

ncclResult_t pncclSignal(int, int, int, unsigned, ncclComm_t, cudaStream_t) { return oneSided(); }
TUTTI_EXPORT(ncclSignal);

ncclResult_t pncclWaitSignal(int, ncclWaitSignalDesc_t*, ncclComm_t, cudaStream_t) { return oneSided(); }
TUTTI_EXPORT(ncclWaitSignal);

ncclResult_t pncclSetEncryption(const ncclEncryptionConfig_t* config) {
  return entry([&] {
    if (notNull(config, "config")->size < sizeof *config || config->magic != NCCL_API_MAGIC) {
      throw Error(ncclInvalidArgument,
                  "config has the wrong size or magic number. Start it from NCCL_ENCRYPTION_CONFIG_INITIALIZER.");
    }
    if (config->mode == NCCL_ENCRYPTION_MODE_PSK)
      throw Error(ncclInvalidUsage, "Encryption is not supported. Tutti's traffic would not be protected by that key.");
    if (config->mode != NCCL_ENCRYPTION_MODE_NONE)
      throw Error(ncclInvalidArgument, fmt::format("config.mode is {}, which is no mode of encryption.", config->mode));
  });
}
TUTTI_EXPORT(ncclSetEncryption);
