/* The example net plugin behind the table of VERSION. It fails in the function that PLUGIN_FAILS names. */
#include <string.h>

#define ncclNetPlugin_v11 example
#include "../../../examples/net_plugin.c" /* NOLINT(bugprone-suspicious-include) */
#undef ncclNetPlugin_v11

static int fails(const char* function) {
  const char* const name = getenv("PLUGIN_FAILS");
  return name != NULL && strcmp(name, function) == 0;
}

static ncclResult_t failingTest(void* request, int* isDone, int* size) {
  return fails("test") ? ncclSystemError : test(request, isDone, size);
}

#define SHARED_FUNCTIONS                                                                                \
  .name = "Older", .devices = devices, .deregMr = deregMr, .test = failingTest, .closeSend = closeComm, \
  .closeRecv = closeComm, .closeListen = closeComm

#if VERSION >= 11
static ncclResult_t failingConnect(void* context, int device, void* handle, void** comm, void** offload) {
  return fails("connect") ? ncclSystemError : tryToConnect(context, device, handle, comm, offload);
}

#if VERSION == 11
const ncclNet_v11_t ncclNetPlugin_v11 =
#else
const ncclNet_v11_t ncclNetPlugin_v13 =
#endif
    {SHARED_FUNCTIONS,
     .init = init,
     .getProperties = getProperties,
     .listen = startListening,
     .connect = failingConnect,
     .accept = tryToAccept,
     .regMr = regMr,
     .isend = isend,
     .irecv = irecv,
     .finalize = finalize};
#else
static ncclResult_t oldInit(ncclDebugLogger_t log) {
  if (!fails("init")) return ncclSuccess;
  log(NCCL_LOG_WARN, NCCL_NET, __FILE__, __LINE__, "No adapter among %d slots", 4);
  return ncclSystemError;
}

static ncclResult_t oldListen(int device, void* handle, void** listener) {
  return startListening(NULL, device, handle, listener);
}

static ncclResult_t oldSend(void* comm, void* data, int size, int tag, void* region, void** request) {
  return isend(comm, data, size, tag, region, NULL, request);
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static ncclResult_t oldReceive(void* comm, int count, void** data, int* sizes, int* tags, void** regions,
                               void** request) {
  size_t size = sizes[0];
  return irecv(comm, count, data, &size, tags, regions, NULL, request);
}

#define OLD_PROPERTIES .name = "older", .ptrSupport = NCCL_PTR_HOST, .speed = 25000, .maxComms = 1024, .maxRecvs = 1
#define OLD_FUNCTIONS                                                                                            \
  SHARED_FUNCTIONS, .init = oldInit, .getProperties = oldProperties, .listen = oldListen, .connect = oldConnect, \
                    .isend = oldSend, .irecv = oldReceive
#endif

#if VERSION == 8
static ncclResult_t oldProperties(int device, ncclNetProperties_v8_t* properties) {
  (void)device;
  *properties = (ncclNetProperties_v8_t){OLD_PROPERTIES};
  return ncclSuccess;
}

static ncclResult_t oldConnect(int device, void* handle, void** comm, void** offload) {
  return tryToConnect(NULL, device, handle, comm, offload);
}

const ncclNet_v8_t ncclNetPlugin_v8 = {OLD_FUNCTIONS, .accept = tryToAccept, .regMr = regMr};
#elif VERSION == 6
static ncclResult_t oldProperties(int device, ncclNetProperties_v6_t* properties) {
  (void)device;
  *properties = (ncclNetProperties_v6_t){OLD_PROPERTIES};
  return ncclSuccess;
}

static ncclResult_t oldConnect(int device, void* handle, void** comm) {
  return tryToConnect(NULL, device, handle, comm, NULL);
}
static ncclResult_t oldAccept(void* listener, void** comm) { return tryToAccept(listener, comm, NULL); }

static ncclResult_t oldRegister(void* comm, void* data, int size, int type, void** region) {
  return regMr(comm, data, size, type, region);
}

const ncclNet_v6_t ncclNetPlugin_v6 = {OLD_FUNCTIONS, .accept = oldAccept, .regMr = oldRegister};
#endif
