/* A net plugin that carries messages between the processes of one machine, over Unix sockets. No function of a plugin
 * may wait: one that cannot finish gives null, and is called again.
 *
 *   cc -shared -fPIC -I include examples/net_plugin.c -o libnccl-net-example.so
 *   NCCL_NET_PLUGIN=./libnccl-net-example.so NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 all_reduce_perf --procs 2
 */
#include <errno.h>
#include <nccl_plugin.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { kMostRequests = 32, kSocketType = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC };

/* A message on the wire is its length and then its bytes. */
typedef struct {
  struct Comm* comm;
  uint64_t length;
  char* data;
  size_t room;
  size_t moved; /* Of the length and the data together. */
} Request;

/* A listener, or one end of a connection. Requests finish in order. */
typedef struct Comm {
  int socket;
  int sends;
  Request requests[kMostRequests];
  uint64_t started;
  uint64_t finished;
} Comm;

/* What a receiver tells its sender. */
typedef struct {
  socklen_t length;
  struct sockaddr_un address;
} Handle;
_Static_assert(sizeof(Handle) <= NCCL_NET_HANDLE_MAXSIZE, "A handle is too long.");

static ncclResult_t makeComm(int socket, int sends, void** result) {
  Comm* const comm = calloc(1, sizeof(Comm));
  if (comm == NULL) return ncclSystemError;
  comm->socket = socket;
  comm->sends = sends;
  *result = comm;
  return ncclSuccess;
}

static ncclResult_t closeComm(void* comm) {
  close(((Comm*)comm)->socket);
  free(comm);
  return ncclSuccess;
}

static ncclResult_t laterOrNever(void) { return errno == EAGAIN || errno == EINTR ? ncclSuccess : ncclRemoteError; }

static ncclResult_t init(void** context, uint64_t communicator, ncclNetCommConfig_v11_t* config, ncclDebugLogger_t log,
                         ncclProfilerCallback_t profile) {
  (void)config, (void)profile;
  *context = NULL;
  log(NCCL_LOG_INFO, NCCL_NET, __FILE__, __LINE__, "The example network serves %#llx",
      (unsigned long long)communicator);
  return ncclSuccess;
}

static ncclResult_t finalize(void* context) {
  (void)context;
  return ncclSuccess;
}

static ncclResult_t devices(int* count) {
  *count = 1;
  return ncclSuccess;
}

static ncclResult_t getProperties(int device, ncclNetProperties_v11_t* properties) {
  (void)device;
  *properties = (ncclNetProperties_v11_t){.name = "unix",
                                          .ptrSupport = NCCL_PTR_HOST,
                                          .speed = 40000,
                                          .maxComms = 65536,
                                          .maxRecvs = 1,
                                          .maxP2pBytes = INT_MAX,
                                          .maxMultiRequestSize = 1};
  return ncclSuccess;
}

/* Bound to no name, a socket gets one from the kernel. */
static ncclResult_t startListening(void* context, int device, void* opaque, void** listener) {
  (void)context, (void)device;
  Handle* const handle = opaque;
  *handle = (Handle){sizeof handle->address, {.sun_family = AF_UNIX}};
  struct sockaddr* const address = (struct sockaddr*)&handle->address;
  const int own = socket(AF_UNIX, kSocketType, 0);
  if (bind(own, address, sizeof(sa_family_t)) == 0 && listen(own, 1) == 0 &&
      getsockname(own, address, &handle->length) == 0)
    return makeComm(own, 0, listener);
  close(own);
  return ncclSystemError;
}

static ncclResult_t tryToConnect(void* context, int device, void* opaque, void** comm, void** offload) {
  (void)context, (void)device, (void)offload;
  const Handle* const handle = opaque;
  const int own = socket(AF_UNIX, kSocketType, 0);
  if (connect(own, (const struct sockaddr*)&handle->address, handle->length) == 0) return makeComm(own, 1, comm);
  const ncclResult_t result = laterOrNever();
  close(own);
  return result;
}

static ncclResult_t tryToAccept(void* listener, void** comm, void** offload) {
  (void)offload;
  const int own = accept(((Comm*)listener)->socket, NULL, NULL);
  return own >= 0 ? makeComm(own, 0, comm) : laterOrNever();
}

/* A socket takes any host memory as it is. */
static ncclResult_t regMr(void* comm, void* data, size_t size, int type, void** region) {
  (void)comm, (void)size;
  *region = data;
  return type == NCCL_PTR_HOST ? ncclSuccess : ncclInternalError;
}

static ncclResult_t deregMr(void* comm, void* region) {
  (void)comm, (void)region;
  return ncclSuccess;
}

static ncclResult_t start(Comm* comm, void* data, size_t size, void** result) {
  *result = NULL;
  if (comm->started - comm->finished == kMostRequests) return ncclSuccess;
  Request* const request = &comm->requests[comm->started++ % kMostRequests];
  *request = (Request){comm, size, data, size, 0};
  *result = request;
  return ncclSuccess;
}

static ncclResult_t isend(void* comm, void* data, size_t size, int tag, void* region, void* profile, void** request) {
  (void)tag, (void)region, (void)profile;
  return start(comm, data, size, request);
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static ncclResult_t irecv(void* comm, int count, void** data, size_t* sizes, int* tags, void** regions, void** profiles,
                          void** request) {
  (void)tags, (void)regions, (void)profiles;
  return count == 1 ? start(comm, data[0], sizes[0], request) : ncclInternalError;
}

/* It is here that the data moves. */
static ncclResult_t test(void* opaque, int* isDone, int* size) {
  Request* const request = opaque;
  Comm* const comm = request->comm;
  const size_t head = sizeof request->length;
  *isDone = 0;
  if (request != &comm->requests[comm->finished % kMostRequests]) return ncclSuccess;
  while (request->moved < head || request->moved < head + request->length) {
    const int isInHead = request->moved < head;
    if (!isInHead && request->length > request->room) return ncclInvalidUsage;
    char* const next = isInHead ? (char*)&request->length + request->moved : request->data + (request->moved - head);
    const size_t left = head + (isInHead ? 0 : request->length) - request->moved;
    const ssize_t count = comm->sends ? send(comm->socket, next, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                                      : recv(comm->socket, next, left, MSG_DONTWAIT);
    if (count <= 0) return count == 0 ? ncclRemoteError : laterOrNever();
    request->moved += count;
  }
  ++comm->finished;
  *isDone = 1;
  if (size != NULL) *size = (int)request->length;
  return ncclSuccess;
}

/* Only a plugin that takes GPU memory needs iflush and regMrDmaBuf. */
const ncclNet_v11_t ncclNetPlugin_v11 = {.name = "Example",
                                         .init = init,
                                         .devices = devices,
                                         .getProperties = getProperties,
                                         .listen = startListening,
                                         .connect = tryToConnect,
                                         .accept = tryToAccept,
                                         .regMr = regMr,
                                         .deregMr = deregMr,
                                         .isend = isend,
                                         .irecv = irecv,
                                         .test = test,
                                         .closeSend = closeComm,
                                         .closeRecv = closeComm,
                                         .closeListen = closeComm,
                                         .finalize = finalize};
