#include "api/entry.h"

#include "base/data_type.h"
#include "base/log.h"
#include "base/settings/findings.h"
#include "base/settings/sources.h"
#include "comm/enqueue/group.h"

namespace tutti {

ncclResult_t reportFailure(const char* function, InGroup inGroup) noexcept {
  try {
    const Error cause = withOrigins(currentError(), Settings(SettingSources::read()));
    std::string_view name = function;
    if (name.starts_with("pnccl")) name.remove_prefix(1);
    const Error error(cause.code(), fmt::format("{}: {}", name, cause.what()), cause.where());
    if (inGroup == InGroup::failsGroup) failGroup(error);
    logWarning(error.what(), error.where());
    return error.code();
  } catch (...) {
    return ncclSystemError;  // Formatting the message has run out of memory.
  }
}

void checkRank(int rank, int ranks, const char* name) {
  if (rank < 0 || rank >= ranks) {
    throw Error(ncclInvalidArgument, fmt::format("{} is {}, but the ranks are 0 to {}.", name, rank, ranks - 1));
  }
}

void checkType(ncclDataType_t type) {
  if (static_cast<unsigned>(type) >= ncclNumTypes) {
    throw Error(ncclInvalidArgument,
                fmt::format("datatype is {}, but the types are 0 to {}.", static_cast<int>(type), ncclNumTypes - 1));
  }
}

size_t checkedBytes(size_t count, ncclDataType_t type, int blocks) {
  checkType(type);
  constexpr size_t kAddressSpace = size_t{1} << 57;
  if (count > kAddressSpace / kDataTypes[type].bytes / blocks) {
    throw Error(ncclInvalidArgument, fmt::format("count is {}, which is more than any memory holds.", count));
  }
  return count * kDataTypes[type].bytes;
}

}  // namespace tutti
