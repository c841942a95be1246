/* A tuner plugin: Tree for a small AllReduce, and Ring on four channels for a large one.
 *
 *   cc -shared -fPIC -I include examples/tuner_plugin.c -o libnccl-tuner-example.so
 *   NCCL_TUNER_PLUGIN=./libnccl-tuner-example.so NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=TUNING all_reduce_perf -g 4 -b 1K -e
 * 1M -f 4
 */
#include <nccl_plugin.h>

static const size_t kMostBytesForTree = 64 << 10;

static ncclResult_t init(void** context, uint64_t communicator, size_t ranks, size_t nodes, ncclDebugLogger_t log,
                         ncclNvlDomainInfo_v5_t* domains, ncclTunerConstants_v5_t* constants) {
  (void)communicator, (void)domains, (void)constants;
  *context = NULL;
  log(NCCL_LOG_INFO, NCCL_TUNING, __FILE__, __LINE__, "The example tuner serves %zu ranks on %zu nodes", ranks, nodes);
  return ncclSuccess;
}

/* All ranks must come to the same answer, so it may depend only on the arguments that they share. */
static ncclResult_t getCollInfo(void* context, ncclFunc_t collective, size_t bytes, int callsInGroup, float** costs,
                                int algorithms, int protocols, int isRegistered, int* channels) {
  (void)context, (void)callsInGroup, (void)algorithms, (void)isRegistered;
  if (collective != ncclFuncAllReduce) return ncclSuccess;
  const int algorithm = bytes <= kMostBytesForTree ? NCCL_ALGO_TREE : NCCL_ALGO_RING;
  /* The least cost wins, and a negative one marks what cannot run. */
  float* const cost = (float*)costs + algorithm * protocols + NCCL_PROTO_SIMPLE;
  if (*cost >= 0) *cost = 0;
  if (algorithm == NCCL_ALGO_RING) *channels = 4;
  return ncclSuccess;
}

static ncclResult_t finalize(void* context) {
  (void)context;
  return ncclSuccess;
}

const ncclTuner_v5_t ncclTunerPlugin_v5 = {"Example", init, getCollInfo, finalize};
