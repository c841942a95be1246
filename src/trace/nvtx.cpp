// Implements ApiCallScope as an NVTX range in the domain "Tutti", which a profiler such as Nsight Systems shows.
// NVTX's headers come with the CUDA toolkit, so in a build without CUDA the scope does nothing.
#include "trace/trace.h"

#if TUTTI_WITH_CUDA
#include <nvtx3/nvToolsExt.h>

#include <string_view>

#include "base/fork.h"

namespace tutti {
namespace {

// Returns null if no profiler is attached.
nvtxDomainHandle_t domain() {
  struct Domain {
    nvtxDomainHandle_t handle = nvtxDomainCreateA("Tutti");
  };
  return processWide<Domain>().handle;
}

}  // namespace

ApiCallScope::ApiCallScope(const char* function) noexcept {
  // Programs poll ncclCommGetAsyncError in a loop, and its ranges would hide all the others.
  if (domain() == nullptr || std::string_view(function) == "pncclCommGetAsyncError") return;
  isOpen_ = true;
  nvtxEventAttributes_t range{.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  // The implementation is named pncclX, but the range gets the name that the program called, ncclX.
  range.message.ascii = function[0] == 'p' ? function + 1 : function;
  nvtxDomainRangePushEx(domain(), &range);
}

ApiCallScope::~ApiCallScope() {
  if (isOpen_) nvtxDomainRangePop(domain());
}

}  // namespace tutti
#else
tutti::ApiCallScope::ApiCallScope(const char* /*function*/) noexcept {}
tutti::ApiCallScope::~ApiCallScope() = default;
#endif
