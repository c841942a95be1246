// What all C entry points share: turning exceptions into result codes, and checking common arguments.
#pragma once

#include <nccl.h>

#include <type_traits>

#include "base/error.h"
#include "base/float_mode.h"
#include "trace/trace.h"

// Put this after the definition of pncclX. It makes ncclX a weak alias of that, so that a profiler can interpose its
// own ncclX and call pncclX.
#define TUTTI_EXPORT(name) extern "C" __attribute__((weak, alias("p" #name))) decltype(name) name  // NOLINT

namespace tutti {

// Whether the function's failure inside a group also makes ncclGroupEnd discard the group.
enum class InGroup { independent, failsGroup };

// Logs the exception being handled under the name of the function, and gives its code.
ncclResult_t reportFailure(const char* function, InGroup inGroup) noexcept;

// Runs the body of an entry point, which returns a result code or nothing, and lets no exception out.
template <InGroup Effect = InGroup::independent, class Body>
ncclResult_t entry(Body body, const char* function = __builtin_FUNCTION()) noexcept {
  const ApiCallScope traced(function);
  const DefaultFloatMode floatMode;
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (...) {
    return reportFailure(function, Effect);
  }
}

// Each throws ncclInvalidArgument, naming the argument.
template <class T>
T* notNull(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(ncclInvalidArgument, fmt::format("{} is null.", name));
  return pointer;
}
void checkRank(int rank, int ranks, const char* name);
void checkType(ncclDataType_t type);

// Returns the size of `count` elements. Throws if `blocks` times that would exceed any address space, so that later
// size arithmetic cannot overflow.
size_t checkedBytes(size_t count, ncclDataType_t type, int blocks);

}  // namespace tutti
