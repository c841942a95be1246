// Maps an ncclRedOp_t to the Reduction that the executors run, and holds the operators that the user has created.
#pragma once

#include <nccl.h>

#include <map>
#include <mutex>

#include "exec/reduction.h"

namespace tutti {

// The numbers of created operators are unique in the process, so one that belongs to another communicator is refused.
class RedOpTable {
 public:
  ncclRedOp_t addPreMulSum(ncclDataType_t type, const void* scalar, ncclScalarResidence_t residence);
  void removeOperator(ncclRedOp_t op);

  // Returns a copy, so that the user may destroy an operator while a call that uses it is still waiting in a group.
  Reduction reductionFor(ncclRedOp_t op, ncclDataType_t type, int ranks) const;

 private:
  mutable std::mutex mutex_;
  std::map<int, Reduction> operators_;
};

}  // namespace tutti
