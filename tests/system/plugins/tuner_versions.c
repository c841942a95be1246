/* The example tuner behind the table of VERSION. PLUGIN_FAILS names a function that fails, or with "agreement" makes
 * each communicator of the process choose another algorithm than the one before. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define ncclTunerPlugin_v5 example
#include "../../../examples/tuner_plugin.c" /* NOLINT(bugprone-suspicious-include) */

#if VERSION == 6
static int fails(const char* function) {
  const char* const name = getenv("PLUGIN_FAILS");
  return name != NULL && strcmp(name, function) == 0;
}

static ncclResult_t countingInit(void** context, uint64_t communicator, size_t ranks, size_t nodes,
                                 ncclDebugLogger_t log, ncclNvlDomainInfo_v5_t* domains,
                                 ncclTunerConstants_v5_t* constants) {
  static atomic_int count;
  init(context, communicator, ranks, nodes, log, domains, constants);
  if (fails("agreement") && count++ % 2 == 1) *context = &count;
  return fails("init") ? ncclInternalError : ncclSuccess;
}

static ncclResult_t advise(void* context, ncclFunc_t collective, size_t bytes, int callsInGroup, float** costs,
                           int algorithms, int protocols, int isRegistered, int* channels) {
  if (fails("getCollInfo")) return ncclInternalError;
  return getCollInfo(NULL, collective, context != NULL ? SIZE_MAX : bytes, callsInGroup, costs, algorithms, protocols,
                     isRegistered, channels);
}

const struct {
  ncclTuner_v5_t head;
  void* getChunkSize;
} ncclTunerPlugin_v6 = {{"Newer", countingInit, advise, finalize}, NULL};
#else
static ncclResult_t oldInit(size_t ranks, size_t nodes, ncclDebugLogger_t log, void** context) {
  return init(context, 0, ranks, nodes, log, NULL, NULL);
}

#if VERSION == 4
const ncclTuner_v4_t ncclTunerPlugin_v4 = {"Older", oldInit, getCollInfo, finalize};
#else
const ncclTuner_v4_t ncclTunerPlugin_v3 = {"Oldest", oldInit, getCollInfo, finalize};
#endif
#endif
