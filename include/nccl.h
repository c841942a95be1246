/* Tutti's declaration of the NCCL 2.32 C interface. docs/api.md gives the rules of each function. */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* Programs expect this header to bring in the CUDA runtime. Without CUDA, streams and events are opaque pointers. */
#if defined(__has_include)
#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#endif
#endif
#ifndef CUDART_VERSION
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 32
#define NCCL_PATCH 3
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 23203
/* Up to 2.8, the major number counted in thousands. */
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * (100) + (patch))

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_COMM_NULL NULL
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_GIN_ONLY 4
#define NCCL_WIN_CFT_COUNTED 8
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SUSPEND_MEM 1

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Types ---- */

typedef struct ncclComm* ncclComm_t;
typedef struct ncclWindow_vidmem* ncclWindow_t;
typedef struct ncclParamHandle* ncclParamHandle_t;

/* Names one rendezvous. The application carries it from the process that made it to every rank. */
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7,
  ncclTimeout = 8,
  ncclNumResults = 9
} ncclResult_t;

typedef enum {
  ncclInt8 = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclFloat32 = 7,
  ncclFloat64 = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFloat8e5m2 = 11,
  ncclNumTypes = 12,
  ncclChar = ncclInt8,
  ncclInt = ncclInt32,
  ncclHalf = ncclFloat16,
  ncclFloat = ncclFloat32,
  ncclDouble = ncclFloat64
} ncclDataType_t;

/* Values from ncclNumOps up are operators made by ncclRedOpCreatePreMulSum. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

typedef enum { ncclScalarDevice = 0, ncclScalarHostImmediate = 1 } ncclScalarResidence_t;

/* What ncclCommMemStats gives. All but the second are bytes. */
typedef enum {
  ncclStatGpuMemSuspend = 0,   /* what ncclCommSuspend releases */
  ncclStatGpuMemSuspended = 1, /* 1 while the communicator is suspended */
  ncclStatGpuMemPersist = 2,   /* what it keeps */
  ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

/* Values of two config fields, for hardware that Tutti does not use. */
typedef enum {
  ncclHostCftDefault = INT_MIN,
  ncclHostCftEnable = 1,
  ncclHostCftDisable = 2,
  ncclHostCftFallback = 3
} ncclHostCftMode_t;

typedef enum {
  ncclNvlsHostModeDefault = INT_MIN,
  ncclNvlsHostModeEnable = 0,
  ncclNvlsHostModeDisableTransport = 1,
  ncclNvlsHostModeDisableSymmetricMultimem = 2,
  ncclNvlsHostModeDisable = INT_MAX
} ncclNvlsHostMode_t;

/* Options of a communicator. Start from NCCL_CONFIG_INITIALIZER and set the fields you need. */
typedef struct {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
  int cgaClusterSize;
  int minCTAs;
  int maxCTAs;
  const char* netName;
  int splitShare;
  int trafficClass;
  const char* commName;
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
  int graphUsageMode;
  int numRmaCtx;
  int maxP2pPeers;
  int graphStreamOrdering;
  int launchOrderImplicit;
  int numRmaSig;
  int rmaEagerInit;
  int hostCftMode;
  int nvlsHostMode;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                                  \
  {                                                                                                              \
    sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN,  \
        INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, \
        INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN                                                              \
  }

/* A list of options for other libraries with this interface. Tutti reads none. */
typedef struct ncclConfigExt {
  struct ncclConfigExt* next;
  struct {
    int vendorId;
    int optionId;
  } key;
  union {
    int i;
    const char* s;
    void* raw;
  } val;
} ncclConfigExt_t;

/* Options of one collective, which all its ranks must pass alike. Start from NCCL_COLLCONFIG_INITIALIZER. */
typedef struct {
  size_t size;
  unsigned magic;
  unsigned version;
  ncclConfigExt_t* ext;
  int minCTAs;
  int maxCTAs;
  int nvlsCTAs;
  int cgaClusterSize;
  const char* algSelection;
  int forceAlgSelection;
  int CTAPolicy;
  uint64_t userProfilerTag;
  cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER                                                                                 \
  {                                                                                                                 \
    sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, 1, \
        INT_MIN, 0, NULL                                                                                            \
  }

typedef enum { NCCL_ENCRYPTION_MODE_NONE = 0, NCCL_ENCRYPTION_MODE_PSK = 1 } ncclEncryptionMode_t;

typedef struct {
  size_t size;
  unsigned magic;
  unsigned version;
  int mode;
  const char* psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER \
  { sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_ENCRYPTION_MODE_NONE, NULL }

typedef struct {
  int opCnt;
  int peer;
  int sigIdx;
  int ctx;
} ncclWaitSignalDesc_t;

/* Receives the modelled duration of a group, in microseconds. Start from NCCL_SIM_INFO_INITIALIZER. */
typedef struct {
  size_t size;
  unsigned magic;
  unsigned version;
  float estimatedTime;
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER \
  { sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT }

/* ---- The library ---- */

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
/* The latest error or warning of this process, in full. `comm` is ignored. */
const char* ncclGetLastError(ncclComm_t comm);
/* Reads the NCCL_DEBUG variables again. */
void ncclResetDebugInit(void);
ncclResult_t ncclMemAlloc(void** buffer, size_t size);
ncclResult_t ncclMemFree(void* buffer);
/* Tutti cannot encrypt, so this accepts only NCCL_ENCRYPTION_MODE_NONE. */
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config);

/* ---- Parameters: the variables of docs/settings.md, as a communicator made now would read them ---- */

ncclResult_t ncclParamBind(ncclParamHandle_t* handle, const char* key);
ncclResult_t ncclParamGetI8(ncclParamHandle_t handle, int8_t* value);
ncclResult_t ncclParamGetI16(ncclParamHandle_t handle, int16_t* value);
ncclResult_t ncclParamGetI32(ncclParamHandle_t handle, int32_t* value);
ncclResult_t ncclParamGetI64(ncclParamHandle_t handle, int64_t* value);
ncclResult_t ncclParamGetU8(ncclParamHandle_t handle, uint8_t* value);
ncclResult_t ncclParamGetU16(ncclParamHandle_t handle, uint16_t* value);
ncclResult_t ncclParamGetU32(ncclParamHandle_t handle, uint32_t* value);
ncclResult_t ncclParamGetU64(ncclParamHandle_t handle, uint64_t* value);
/* An int64_t, or the bytes of a text. If they do not fit, `*length` still says how many they are. */
ncclResult_t ncclParamGet(ncclParamHandle_t handle, void* value, int maxLength, int* length);
/* What these three give lasts until the thread calls the same function again. */
ncclResult_t ncclParamGetStr(ncclParamHandle_t handle, const char** value);
ncclResult_t ncclParamGetParameter(const char* key, const char** value, int* length);
ncclResult_t ncclParamGetAllParameterKeys(const char*** keys, int* count);
void ncclParamDumpAll(void);

/* ---- Making and ending communicators ---- */

ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank, ncclConfig_t* config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int nranks, int rank, int nId, ncclUniqueId* ids,
                                      ncclConfig_t* config);
ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config);
ncclResult_t ncclCommShrink(ncclComm_t comm, int* exclude, int nExclude, ncclComm_t* newcomm, ncclConfig_t* config,
                            int flags);
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id);
/* Members pass their communicator and a rank of -1. Newcomers pass null and their new rank. */
ncclResult_t ncclCommGrow(ncclComm_t comm, int nranks, const ncclUniqueId* id, int rank, ncclComm_t* newcomm,
                          ncclConfig_t* config);
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);

/* ---- Asking a communicator ---- */

ncclResult_t ncclCommCount(ncclComm_t comm, int* count);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value);

/* ---- Things that belong to a communicator ---- */

ncclResult_t ncclCommRegister(ncclComm_t comm, void* buffer, size_t size, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buffer, size_t size, ncclWindow_t* window, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void** buffer);
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/* ---- Groups: the calls between Start and End are issued together ---- */

ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info);

/* ---- Moving data. Counts are in elements; where a buffer has a block a rank, `count` is one block ---- */

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream);
ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream);
ncclResult_t ncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        cudaStream_t stream);
ncclResult_t ncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         cudaStream_t stream);
ncclResult_t ncclSend(const void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclRecv(void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream);

/* ---- The same, with options for the one call. A null config gives the plain call ---- */

ncclResult_t ncclAllReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                              ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclBroadcastConfig(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAllGatherConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceScatterConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                     ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAlltoAllConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                                cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclGatherConfig(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                              ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclScatterConfig(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config);

/* ---- One-sided calls. Tutti does not support them, and each returns ncclInvalidArgument ---- */

ncclResult_t ncclPutSignal(const void* buffer, size_t count, ncclDataType_t type, int peer, ncclWindow_t window,
                           size_t offset, int signal, int context, unsigned flags, ncclComm_t comm,
                           cudaStream_t stream);
ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t* signals, ncclComm_t comm, cudaStream_t stream);

/* ---- Profiling twins: each ncclX is a weak alias of pncclX, so a tool can define ncclX and call pncclX ---- */

__typeof__(ncclGetVersion) pncclGetVersion;
__typeof__(ncclGetErrorString) pncclGetErrorString;
__typeof__(ncclGetLastError) pncclGetLastError;
__typeof__(ncclResetDebugInit) pncclResetDebugInit;
__typeof__(ncclMemAlloc) pncclMemAlloc;
__typeof__(ncclMemFree) pncclMemFree;
__typeof__(ncclSetEncryption) pncclSetEncryption;
__typeof__(ncclParamBind) pncclParamBind;
__typeof__(ncclParamGetI8) pncclParamGetI8;
__typeof__(ncclParamGetI16) pncclParamGetI16;
__typeof__(ncclParamGetI32) pncclParamGetI32;
__typeof__(ncclParamGetI64) pncclParamGetI64;
__typeof__(ncclParamGetU8) pncclParamGetU8;
__typeof__(ncclParamGetU16) pncclParamGetU16;
__typeof__(ncclParamGetU32) pncclParamGetU32;
__typeof__(ncclParamGetU64) pncclParamGetU64;
__typeof__(ncclParamGet) pncclParamGet;
__typeof__(ncclParamGetStr) pncclParamGetStr;
__typeof__(ncclParamGetParameter) pncclParamGetParameter;
__typeof__(ncclParamGetAllParameterKeys) pncclParamGetAllParameterKeys;
__typeof__(ncclParamDumpAll) pncclParamDumpAll;
__typeof__(ncclGetUniqueId) pncclGetUniqueId;
__typeof__(ncclCommInitRank) pncclCommInitRank;
__typeof__(ncclCommInitRankConfig) pncclCommInitRankConfig;
__typeof__(ncclCommInitRankScalable) pncclCommInitRankScalable;
__typeof__(ncclCommInitAll) pncclCommInitAll;
__typeof__(ncclCommSplit) pncclCommSplit;
__typeof__(ncclCommShrink) pncclCommShrink;
__typeof__(ncclCommGetUniqueId) pncclCommGetUniqueId;
__typeof__(ncclCommGrow) pncclCommGrow;
__typeof__(ncclCommSuspend) pncclCommSuspend;
__typeof__(ncclCommResume) pncclCommResume;
__typeof__(ncclCommFinalize) pncclCommFinalize;
__typeof__(ncclCommDestroy) pncclCommDestroy;
__typeof__(ncclCommAbort) pncclCommAbort;
__typeof__(ncclCommRevoke) pncclCommRevoke;
__typeof__(ncclCommCount) pncclCommCount;
__typeof__(ncclCommCuDevice) pncclCommCuDevice;
__typeof__(ncclCommUserRank) pncclCommUserRank;
__typeof__(ncclCommGetAsyncError) pncclCommGetAsyncError;
__typeof__(ncclCommMemStats) pncclCommMemStats;
__typeof__(ncclCommRegister) pncclCommRegister;
__typeof__(ncclCommDeregister) pncclCommDeregister;
__typeof__(ncclCommWindowRegister) pncclCommWindowRegister;
__typeof__(ncclCommWindowDeregister) pncclCommWindowDeregister;
__typeof__(ncclWinGetUserPtr) pncclWinGetUserPtr;
__typeof__(ncclRedOpCreatePreMulSum) pncclRedOpCreatePreMulSum;
__typeof__(ncclRedOpDestroy) pncclRedOpDestroy;
__typeof__(ncclGroupStart) pncclGroupStart;
__typeof__(ncclGroupEnd) pncclGroupEnd;
__typeof__(ncclGroupSimulateEnd) pncclGroupSimulateEnd;
__typeof__(ncclAllReduce) pncclAllReduce;
__typeof__(ncclReduce) pncclReduce;
__typeof__(ncclBroadcast) pncclBroadcast;
__typeof__(ncclBcast) pncclBcast;
__typeof__(ncclAllGather) pncclAllGather;
__typeof__(ncclReduceScatter) pncclReduceScatter;
__typeof__(ncclAlltoAll) pncclAlltoAll;
__typeof__(ncclGather) pncclGather;
__typeof__(ncclScatter) pncclScatter;
__typeof__(ncclSend) pncclSend;
__typeof__(ncclRecv) pncclRecv;
__typeof__(ncclAllReduceConfig) pncclAllReduceConfig;
__typeof__(ncclReduceConfig) pncclReduceConfig;
__typeof__(ncclBroadcastConfig) pncclBroadcastConfig;
__typeof__(ncclAllGatherConfig) pncclAllGatherConfig;
__typeof__(ncclReduceScatterConfig) pncclReduceScatterConfig;
__typeof__(ncclAlltoAllConfig) pncclAlltoAllConfig;
__typeof__(ncclGatherConfig) pncclGatherConfig;
__typeof__(ncclScatterConfig) pncclScatterConfig;
__typeof__(ncclPutSignal) pncclPutSignal;
__typeof__(ncclSignal) pncclSignal;
__typeof__(ncclWaitSignal) pncclWaitSignal;

#ifdef __cplusplus
}
#endif
#endif
