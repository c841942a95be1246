/* The host half of NCCL's device-side API. Tutti exports it so that programs load, and does not support it. */
#ifndef NCCL_DEVICE_H_
#define NCCL_DEVICE_H_

#include <stdbool.h>

#include "nccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A set of ranks spaced `stride` apart in the communicator, in which the caller is number `rank`. */
typedef struct ncclTeam {
  int nRanks;
  int rank;
  int stride;
} ncclTeam_t;

typedef enum {
  NCCL_GIN_TYPE_NONE = 0,
  NCCL_GIN_TYPE_PROXY = 2,
  NCCL_GIN_TYPE_GDAKI = 3,
  NCCL_GIN_TYPE_GPI = 4,
  NCCL_GIN_TYPE_EFA_GDA = 5
} ncclGinType_t;

typedef enum {
  NCCL_GIN_CONNECTION_NONE = 0,
  NCCL_GIN_CONNECTION_FULL = 1,
  NCCL_GIN_CONNECTION_RAIL = 2,
  NCCL_GIN_CONNECTION_CUSTOM_STRIDE = 3
} ncclGinConnectionType_t;

/* Start from NCCL_COMM_PROPERTIES_INITIALIZER. Tutti sets every flag of support to false. */
typedef struct {
  size_t size;
  unsigned magic;
  unsigned version;
  int rank;
  int nRanks;
  int cudaDev;
  int nvmlDev;
  bool deviceApiSupport;
  bool multimemSupport;
  ncclGinType_t ginType;
  int nLsaTeams;
  bool hostRmaSupport;
  ncclGinType_t railedGinType;
  uint64_t commHash;
  int ginMinStride;
  ncclGinConnectionType_t ginConnectionType;
  bool ginSupport[64];
  size_t devCommRuntimeVersionSize;
  bool cftSupport;
  bool cftMulticastSupport;
  bool cftCountedSupport;
} ncclCommProperties_t;

#define NCCL_COMM_PROPERTIES_INITIALIZER \
  { sizeof(ncclCommProperties_t), NCCL_API_MAGIC, NCCL_VERSION_CODE }

typedef struct {
  void* address;
} ncclMultimemHandle_t;

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties);

/* With no symmetric memory, each rank can load from and store to itself alone: that is its "LSA" team. */
ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamCft(ncclComm_t comm, int mode);
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclLLA2ACalcSlots(int maxElements, int maxElementSize);

/* These give an address only in the caller's own window. For a peer or a multicast they give null. */
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void** address);
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsaRank, void** address);
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void** address);
ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t window, size_t offset, ncclMultimemHandle_t multimem,
                                          void** address);

/* Each of these returns ncclInvalidUsage and reads none of its arguments. */
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void* requirements, void* devComm);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const void* devComm);
ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int nBarriers, void* handle, void* requirement);
ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int nBarriers, void* handle,
                                             void* requirement);
ncclResult_t ncclLLA2ACreateRequirement(int nBlocks, int nSlots, void* handle, void* requirement);
ncclResult_t ncclGinOutboxCreateRequirement(int nBlocks, int sizeLog2, void* handle, void* requirement);
ncclResult_t ncclGinInboxA2ACreateRequirement(ncclTeam_t team, int nBlocks, int sizeLog2, void* handle,
                                              void* requirement);
ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, uint32_t* id, size_t* offsetThere);
ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t window, size_t offset, uint32_t* id, size_t* offsetThere);
ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, ncclTeam_t team, uint32_t* id,
                                    size_t* offsetThere);

/* Profiling twins, as in nccl.h. */
__typeof__(ncclCommQueryProperties) pncclCommQueryProperties;
__typeof__(ncclTeamWorld) pncclTeamWorld;
__typeof__(ncclTeamLsa) pncclTeamLsa;
__typeof__(ncclTeamRail) pncclTeamRail;
__typeof__(ncclTeamCft) pncclTeamCft;
__typeof__(ncclTeamCftMultimem) pncclTeamCftMultimem;
__typeof__(ncclTeamRankToWorld) pncclTeamRankToWorld;
__typeof__(ncclTeamRankToLsa) pncclTeamRankToLsa;
__typeof__(ncclLLA2ACalcSlots) pncclLLA2ACalcSlots;
__typeof__(ncclGetPeerDevicePointer) pncclGetPeerDevicePointer;
__typeof__(ncclGetLsaDevicePointer) pncclGetLsaDevicePointer;
__typeof__(ncclGetLsaMultimemDevicePointer) pncclGetLsaMultimemDevicePointer;
__typeof__(ncclGetMultimemDevicePointer) pncclGetMultimemDevicePointer;
__typeof__(ncclDevCommCreate) pncclDevCommCreate;
__typeof__(ncclDevCommDestroy) pncclDevCommDestroy;
__typeof__(ncclLsaBarrierCreateRequirement) pncclLsaBarrierCreateRequirement;
__typeof__(ncclGinBarrierCreateRequirement) pncclGinBarrierCreateRequirement;
__typeof__(ncclLLA2ACreateRequirement) pncclLLA2ACreateRequirement;
__typeof__(ncclGinOutboxCreateRequirement) pncclGinOutboxCreateRequirement;
__typeof__(ncclGinInboxA2ACreateRequirement) pncclGinInboxA2ACreateRequirement;
__typeof__(ncclGetPeerDeviceLeInfo) pncclGetPeerDeviceLeInfo;
__typeof__(ncclGetMultimemDeviceLeInfo) pncclGetMultimemDeviceLeInfo;
__typeof__(ncclGetCftDeviceLeInfo) pncclGetCftDeviceLeInfo;

#ifdef __cplusplus
}
#endif
#endif
