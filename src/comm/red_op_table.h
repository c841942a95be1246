// What a user creates on a communicator: reduction operators and registered buffers.
#pragma once

#include <nccl.h>

#include <map>
#include <mutex>

#include "exec/reduction.h"

namespace tutti {

// Handles are unique in the process, so one that belongs to another communicator is recognised.
class RedOpTable {
 public:
  ncclRedOp_t addPreMulSum(ncclDataType_t type, const void* scalar, ncclScalarResidence_t residence);
  void removeOperator(ncclRedOp_t op);

  // A copy, so an operator may be destroyed while a call that uses it is still in a group.
  Reduction reductionFor(ncclRedOp_t op, ncclDataType_t type, int ranks) const;

 private:
  mutable std::mutex mutex_;
  std::map<int, Reduction> operators_;
};

}  // namespace tutti
