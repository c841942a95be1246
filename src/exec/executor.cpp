#include "exec/executor.h"

#include "exec/cuda/cuda_executor.h"
#include "exec/host/host_executor.h"
#include "trace/trace.h"

namespace tutti {

std::unique_ptr<Executor> makeExecutor(const ExecutorSetup& setup) {
  if (setup.trace != nullptr && setup.proxy != nullptr)
    setup.proxy->recordOn(setup.trace->addTracks(setup.channels, {"proxy"}).rings);
  if constexpr (TUTTI_WITH_CUDA) {
    if (setup.device.info().backend == Backend::cuda) return makeCudaExecutor(setup);
  }
  return makeHostExecutor(setup);
}

}  // namespace tutti
