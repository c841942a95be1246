/* Tutti's declaration of NCCL's binary interfaces for net and tuner plugins. A plugin is a shared library that exports
 * one of these tables under the name given above it. docs/plugins.md gives the rules, and examples/ a plugin of each
 * kind. */
#ifndef NCCL_PLUGIN_H_
#define NCCL_PLUGIN_H_

#include "nccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The log ---- */

enum { NCCL_LOG_NONE, NCCL_LOG_VERSION, NCCL_LOG_WARN, NCCL_LOG_INFO, NCCL_LOG_ABORT, NCCL_LOG_TRACE };
/* Bits of `subsystems`, as in NCCL_DEBUG_SUBSYS. */
enum { NCCL_INIT = 1, NCCL_COLL = 2, NCCL_P2P = 4, NCCL_SHM = 8, NCCL_NET = 16, NCCL_GRAPH = 32, NCCL_TUNING = 64 };

typedef void (*ncclDebugLogger_t)(int level, unsigned long subsystems, const char* file, int line, const char* format,
                                  ...);

/* ---- Tuners ---- */

typedef enum {
  ncclFuncBroadcast,
  ncclFuncReduce,
  ncclFuncAllGather,
  ncclFuncReduceScatter,
  ncclFuncAllReduce
} ncclFunc_t;

enum {
  NCCL_ALGO_TREE,
  NCCL_ALGO_RING,
  NCCL_ALGO_COLLNET_DIRECT,
  NCCL_ALGO_COLLNET_CHAIN,
  NCCL_ALGO_NVLS,
  NCCL_ALGO_NVLS_TREE,
  NCCL_ALGO_PAT,
  NCCL_NUM_ALGORITHMS
};
enum { NCCL_PROTO_LL, NCCL_PROTO_LL128, NCCL_PROTO_SIMPLE, NCCL_NUM_PROTOCOLS };
#define NCCL_ALGO_PROTO_IGNORE (-1.0f)

/* In spite of its type, `costs` is one array of float[algorithms][protocols], in microseconds. */
typedef ncclResult_t (*ncclTunerGetCollInfo_t)(void* context, ncclFunc_t collective, size_t bytes, int callsInGroup,
                                               float** costs, int algorithms, int protocols, int isRegistered,
                                               int* channels);

/* ncclTunerPlugin_v4 */
typedef struct {
  const char* name;
  ncclResult_t (*init)(size_t ranks, size_t nodes, ncclDebugLogger_t log, void** context);
  ncclTunerGetCollInfo_t getCollInfo;
  ncclResult_t (*destroy)(void* context);
} ncclTuner_v4_t;

typedef struct {
  int domains;
  int fewestRanks;
  int mostRanks;
} ncclNvlDomainInfo_v5_t;

/* The constants of NCCL's cost model. Tutti has other ones, so it passes zeros and reads none. */
typedef struct {
  double values[144];
} ncclTunerConstants_v5_t;

/* ncclTunerPlugin_v5. That of version 6 has one more function at its end, which Tutti does not call. */
typedef struct {
  const char* name;
  ncclResult_t (*init)(void** context, uint64_t communicator, size_t ranks, size_t nodes, ncclDebugLogger_t log,
                       ncclNvlDomainInfo_v5_t* domains, ncclTunerConstants_v5_t* constants);
  ncclTunerGetCollInfo_t getCollInfo;
  ncclResult_t (*finalize)(void* context);
} ncclTuner_v5_t;

/* ---- Networks ---- */

#define NCCL_NET_HANDLE_MAXSIZE 128
enum { NCCL_PTR_HOST = 1, NCCL_PTR_CUDA = 2, NCCL_PTR_DMABUF = 4 };

typedef struct {
  char* name;
  char* pciPath; /* The device's folder in /sys, or null. */
  uint64_t guid;
  int ptrSupport;
  int speed; /* Mb/s */
  int port;
  float latency; /* Microseconds */
  int maxComms;
  int maxRecvs;
} ncclNetProperties_v6_t;

#define NCCL_NET_PROPERTIES_HEAD \
  char* name;                    \
  char* pciPath;                 \
  uint64_t guid;                 \
  int ptrSupport;                \
  int regIsGlobal
#define NCCL_NET_PROPERTIES_TAIL \
  int speed;                     \
  int port;                      \
  float latency;                 \
  int maxComms;                  \
  int maxRecvs;                  \
  int netDeviceType;             \
  int netDeviceVersion

typedef struct {
  NCCL_NET_PROPERTIES_HEAD;
  NCCL_NET_PROPERTIES_TAIL;
} ncclNetProperties_v8_t;

typedef struct {
  NCCL_NET_PROPERTIES_HEAD;
  int forceFlush;
  NCCL_NET_PROPERTIES_TAIL;
  int fusedDevices[5]; /* Their number, and then their indexes. */
  size_t maxP2pBytes;
  size_t maxCollBytes;
  int maxMultiRequestSize;
} ncclNetProperties_v11_t;

/* The functions that follow irecv in every version. */
#define NCCL_NET_COMPLETION_FUNCTIONS                                                                     \
  ncclResult_t (*iflush)(void* comm, int count, void** data, int* sizes, void** regions, void** request); \
  ncclResult_t (*test)(void* request, int* isDone, int* sizes);                                           \
  ncclResult_t (*closeSend)(void* comm);                                                                  \
  ncclResult_t (*closeRecv)(void* comm);                                                                  \
  ncclResult_t (*closeListen)(void* listener)

typedef ncclResult_t (*ncclNetRegMrDmaBuf_t)(void* comm, void* data, size_t size, int type, uint64_t offset,
                                             int descriptor, void** region);

/* ncclNetPlugin_v6 */
typedef struct {
  const char* name;
  ncclResult_t (*init)(ncclDebugLogger_t log);
  ncclResult_t (*devices)(int* count);
  ncclResult_t (*getProperties)(int device, ncclNetProperties_v6_t* properties);
  ncclResult_t (*listen)(int device, void* handle, void** listener);
  ncclResult_t (*connect)(int device, void* handle, void** comm);
  ncclResult_t (*accept)(void* listener, void** comm);
  ncclResult_t (*regMr)(void* comm, void* data, int size, int type, void** region);
  ncclNetRegMrDmaBuf_t regMrDmaBuf;
  ncclResult_t (*deregMr)(void* comm, void* region);
  ncclResult_t (*isend)(void* comm, void* data, int size, int tag, void* region, void** request);
  ncclResult_t (*irecv)(void* comm, int count, void** data, int* sizes, int* tags, void** regions, void** request);
  NCCL_NET_COMPLETION_FUNCTIONS;
} ncclNet_v6_t;

/* ncclNetPlugin_v8. Tutti asks for no offload, and leaves the unnamed functions alone. */
typedef struct {
  const char* name;
  ncclResult_t (*init)(ncclDebugLogger_t log);
  ncclResult_t (*devices)(int* count);
  ncclResult_t (*getProperties)(int device, ncclNetProperties_v8_t* properties);
  ncclResult_t (*listen)(int device, void* handle, void** listener);
  ncclResult_t (*connect)(int device, void* handle, void** comm, void** offload);
  ncclResult_t (*accept)(void* listener, void** comm, void** offload);
  ncclResult_t (*regMr)(void* comm, void* data, size_t size, int type, void** region);
  ncclNetRegMrDmaBuf_t regMrDmaBuf;
  ncclResult_t (*deregMr)(void* comm, void* region);
  ncclResult_t (*isend)(void* comm, void* data, int size, int tag, void* region, void** request);
  ncclResult_t (*irecv)(void* comm, int count, void** data, int* sizes, int* tags, void** regions, void** request);
  NCCL_NET_COMPLETION_FUNCTIONS;
  void* unused[2];
} ncclNet_v8_t;

typedef struct {
  int trafficClass; /* -1 if it is unset. */
} ncclNetCommConfig_v11_t;

typedef ncclResult_t (*ncclProfilerCallback_t)(void** event, int action, void* handle, int64_t plugin, void* data);

/* ncclNetPlugin_v11, which has a context for each communicator. */
typedef struct {
  const char* name;
  ncclResult_t (*init)(void** context, uint64_t communicator, ncclNetCommConfig_v11_t* config, ncclDebugLogger_t log,
                       ncclProfilerCallback_t profile);
  ncclResult_t (*devices)(int* count);
  ncclResult_t (*getProperties)(int device, ncclNetProperties_v11_t* properties);
  ncclResult_t (*listen)(void* context, int device, void* handle, void** listener);
  ncclResult_t (*connect)(void* context, int device, void* handle, void** comm, void** offload);
  ncclResult_t (*accept)(void* listener, void** comm, void** offload);
  ncclResult_t (*regMr)(void* comm, void* data, size_t size, int type, void** region);
  ncclNetRegMrDmaBuf_t regMrDmaBuf;
  ncclResult_t (*deregMr)(void* comm, void* region);
  ncclResult_t (*isend)(void* comm, void* data, size_t size, int tag, void* region, void* profile, void** request);
  ncclResult_t (*irecv)(void* comm, int count, void** data, size_t* sizes, int* tags, void** regions, void** profiles,
                        void** request);
  NCCL_NET_COMPLETION_FUNCTIONS;
  void* unused[3];
  ncclResult_t (*finalize)(void* context);
  void* setNetAttr;
} ncclNet_v11_t;

#ifdef __cplusplus
}
#endif
#endif
