// What every C entry point does: keep exceptions in, and check the common arguments.
#pragma once

#include <nccl.h>

#include <type_traits>

#include "base/error.h"
#include "trace/profiler_range.h"

// Follows the definition of pncclX, and makes ncclX a weak alias of it, so that a profiler can come in between.
#define TUTTI_EXPORT(name) extern "C" __attribute__((weak, alias("p" #name))) decltype(name) name  // NOLINT

namespace tutti {

// Whether a failure inside a group also discards the group.
enum class InGroup { independent, failsGroup };

// Logs the exception being handled under the name of the function, and gives its code.
ncclResult_t reportFailure(const char* function, InGroup inGroup) noexcept;

template <InGroup Effect = InGroup::independent, class Body>
ncclResult_t entry(Body body, const char* function = __builtin_FUNCTION()) noexcept {
  const ProfilerRange range(function);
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

// The bytes of `count` elements, if even `blocks` times as many could exist.
size_t checkedBytes(size_t count, ncclDataType_t type, int blocks);

}  // namespace tutti
