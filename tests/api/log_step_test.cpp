// The algorithms whose steps are logarithmic in the ranks. They use ranges of chunks and scratch, which no other does.
#include <gtest/gtest.h>

#include "support/awkward_calls.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

struct LogStepCase {
  const char* algorithm;
  std::vector<Kind> kinds;
  const char* protocol;
};

std::ostream& operator<<(std::ostream& out, const LogStepCase& each) {
  return out << each.algorithm << '_' << each.protocol;
}

std::vector<LogStepCase> logStepCases() {
  std::vector<LogStepCase> all;
  for (const char* protocol : kProtocols) {
    all.push_back({"RecursiveDoubling", {Kind::AllReduce}, protocol});
    all.push_back({"HalvingDoubling", {Kind::AllReduce, Kind::AllGather, Kind::ReduceScatter}, protocol});
    all.push_back({"Bruck", {Kind::AllGather, Kind::AlltoAll}, protocol});
    all.push_back({"PAT", {Kind::AllGather, Kind::ReduceScatter}, protocol});
  }
  return all;
}

class LogStep : public testing::TestWithParam<LogStepCase> {
 protected:
  // Float calls with about these many bytes in the larger buffer. Whole multiples of 128 take the kernels' fast paths.
  static Calls floatCalls(int ranks, std::initializer_list<size_t> sizes) {
    Calls calls;
    for (const Kind kind : GetParam().kinds) {
      for (const size_t bytes : sizes) {
        calls.push_back({.kind = kind,
                         .count = bytes / 4 / (hasBlocks(kind) ? ranks : 1),
                         .inPlace = kind != Kind::AlltoAll && calls.size() % 2 == 1,
                         .seed = calls.size()});
      }
    }
    return calls;
  }

 private:
  Variable algorithm_{"NCCL_ALGO", GetParam().algorithm};
  Variable protocol_{"NCCL_PROTO", GetParam().protocol};
};

INSTANTIATE_TEST_SUITE_P(Every, LogStep, testing::ValuesIn(logStepCases()), testing::PrintToStringParamName());

TEST_P(LogStep, GivesExactResultsOnAnyNumberOfRanks) {
  for (const int ranks : {2, 3, 6, 8}) {
    SCOPED_TRACE(concat(ranks, " ranks"));
    Team team(ranks);
    for (const Kind kind : GetParam().kinds) {
      EXPECT_STREQ(planOf(team[0], nameOf(kind)).algorithm, GetParam().algorithm);
      EXPECT_STREQ(planOf(team[0], nameOf(kind)).protocol, GetParam().protocol);
    }
    team.runEach(awkwardCalls(ranks, GetParam().kinds));
    team.runGrouped(floatCalls(ranks, {3072, 393'216, 768, 49'152}));
  }
}

// Under LL, a GPU's warp moves several such chunks at once.
TEST_P(LogStep, MovesBlocksOfAFewBytes) {
  for (const int ranks : {GetParam().protocol == std::string_view("LL") ? 8 : 3, 5}) {
    Calls calls;
    for (const Kind kind : GetParam().kinds) {
      for (const size_t count : {1, 3, 4, 5, 8, 9, 16, 17, 31, 32, 33}) {
        calls.push_back({.kind = kind,
                         .count = count,
                         .type = count % 4 == 3 ? ncclInt8 : ncclBfloat16,
                         .op = count % 2 == 0 ? ncclSum : ncclAvg,
                         .unaligned = count % 3 == 0,
                         .seed = calls.size()});
      }
    }
    Team(ranks).runGrouped(calls);
  }
}

TEST_P(LogStep, ReducesEveryTypeWithEveryOperator) {
  Team team(5);
  for (const Kind kind : GetParam().kinds)
    team.runEach(reduces(kind) ? everyReduction(403, kind) : floatCalls(5, {8060}));
}

// Short slices make many passes over the scratch, wrap LL's flags, and take PAT through each of its aggregations.
TEST_P(LogStep, GoesManyTimesRoundASmallFifo) {
  const Variable buffer("NCCL_BUFFSIZE", "8192");
  const Variable flags("TUTTI_LL_FLAG_BITS", "6");
  const Variable channels("NCCL_MAX_NCHANNELS", "2");
  for (const int ranks : {7, 8}) Team(ranks).runEach(floatCalls(ranks, {100, 7168, 14'336, 200'004, 300, 229'376}));
}

TEST_P(LogStep, RunsOverANetwork) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  const Variable noShm("NCCL_SHM_DISABLE", "1");
  const Variable channels("NCCL_MAX_NCHANNELS", "2");
  Team(5).runEach(floatCalls(5, {20, 5004, 1'310'720}));
}

}  // namespace
}  // namespace test
