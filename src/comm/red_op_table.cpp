#include "comm/red_op_table.h"

#include <atomic>
#include <cstring>

#include "base/data_type.h"
#include "base/error.h"

namespace tutti {
namespace {

uint64_t nextNumber() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

Reduction plainSum(ncclDataType_t type) {
  return {.type = static_cast<uint8_t>(type), .elementBytes = static_cast<uint8_t>(kDataTypes[type].bytes)};
}

Reduction builtIn(ncclRedOp_t op, ncclDataType_t type, int ranks) {
  Reduction reduction = plainSum(type);
  if (op == ncclProd) reduction.op = Operator::product;
  if (op == ncclMax) reduction.op = Operator::max;
  if (op == ncclMin) reduction.op = Operator::min;
  if (op != ncclAvg || ranks == 1) return reduction;
  if (kDataTypes[type].isFloat) {
    reduction.scaling = Scaling::byValue;
    reduction.scalar = encodeFloat(type, 1.0 / ranks);
  } else {
    reduction.divisor = ranks;
  }
  return reduction;
}

Error unknownOperator(int op) {
  return {ncclInvalidArgument,
          fmt::format("op {} is neither a built-in operator (0 to 4) nor a live one of this communicator. An operator "
                      "serves only the communicator that it was created on.",
                      op)};
}

}  // namespace

ncclRedOp_t RedOpTable::addPreMulSum(ncclDataType_t type, const void* scalar, ncclScalarResidence_t residence) {
  Reduction reduction = plainSum(type);
  if (residence == ncclScalarDevice) {
    reduction.scaling = Scaling::byPointer;
    reduction.scalar = reinterpret_cast<uintptr_t>(scalar);
  } else {
    reduction.scaling = Scaling::byValue;
    std::memcpy(&reduction.scalar, scalar, reduction.elementBytes);
  }
  // The numbers start far above the built-in operators, so that a slightly wrong value is not taken for a created one.
  constexpr int kFirst = 1 << 16;
  const auto op = static_cast<int>(kFirst + nextNumber() % (ncclMaxRedOp - kFirst));
  const std::scoped_lock lock(mutex_);
  operators_[op] = reduction;
  return static_cast<ncclRedOp_t>(op);
}

void RedOpTable::removeOperator(ncclRedOp_t op) {
  if (static_cast<unsigned>(op) < ncclNumOps)
    throw Error(ncclInvalidArgument, fmt::format("op {} is built in, and cannot be destroyed.", static_cast<int>(op)));
  const std::scoped_lock lock(mutex_);
  if (operators_.erase(op) == 0) throw unknownOperator(op);
}

Reduction RedOpTable::reductionFor(ncclRedOp_t op, ncclDataType_t type, int ranks) const {
  if (static_cast<unsigned>(op) < ncclNumOps) return builtIn(op, type, ranks);
  const std::scoped_lock lock(mutex_);
  const auto found = operators_.find(op);
  if (found == operators_.end()) throw unknownOperator(op);
  if (found->second.type != type) {
    throw Error(ncclInvalidArgument, fmt::format("op was created for the datatype {}, not {}.",
                                                 kDataTypes[found->second.type].name, kDataTypes[type].name));
  }
  return found->second;
}

}  // namespace tutti
