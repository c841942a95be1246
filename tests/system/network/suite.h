// The calls that are made over the network, whether the nodes are threads or namespaces.
#pragma once

#include <gtest/gtest.h>

#include "support/check.h"
#include "support/environment.h"
#include "support/operation.h"

namespace test {

using Method = std::tuple<const char*, const char*>;  // An algorithm and a protocol.

inline auto everyMethod() {
  return testing::Combine(testing::Values("Ring", "Tree"), testing::Values("LL", "LL128", "Simple"));
}

inline std::string nameOfMethod(const testing::TestParamInfo<Method>& info) {
  return concat(std::get<0>(info.param), '_', std::get<1>(info.param));
}

// The communicators of such a test are held to its method.
class MethodTest : public testing::TestWithParam<Method> {
  Variable algorithm_{"NCCL_ALGO", concat(std::get<0>(GetParam()), ";AllGather:Ring;ReduceScatter:Ring")};
  Variable protocol_{"NCCL_PROTO", std::get<1>(GetParam())};
};

// Every collective, exchange and Send/Recv, both smaller than a line and with about `largeBytes`.
inline void runSuite(const Rank& rank, size_t largeBytes) {
  for (const size_t bytes : {size_t{100}, largeBytes}) {
    runEach(rank, oneOfEach(rank.size, bytes));
    runGrouped(rank, ringShift(rank, bytes / sizeof(float) + 1));
  }
  runGrouped(rank, {{.count = 10'007, .type = ncclInt8, .op = ncclMax, .inPlace = true, .unaligned = true},
                    {.kind = Kind::ReduceScatter, .count = 3001, .type = ncclBfloat16, .op = ncclAvg}});
}

}  // namespace test
