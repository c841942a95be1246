// The calls of a group on different thread blocks, and the channels of Send and Recv. Without a GPU, the ranks stand in
// for those of a topology file, and are planned as they would be.
#include <gtest/gtest.h>

#include <regex>
#include <set>
#include <utility>

#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

class SideBySide : public testing::Test {
  Variable topology_{"NCCL_TOPO_FILE", onGpu() ? std::nullopt : std::optional(SAMPLES "nccl-dump.xml")};
  Variable fewest_{"NCCL_MIN_NCHANNELS", "6"};
  Variable most_{"NCCL_MAX_NCHANNELS", "6"};
};

// Mostly short, with every kind of collective that has a choice of algorithm.
Calls randomGroup(int ranks, size_t length, uint64_t seed, bool mixesTypes) {
  Calls calls;
  for (uint64_t index = 0; index < length; ++index) {
    const uint64_t choice = hash({seed, index});
    const size_t limit = std::array{4, 300, 5000, 90'000}[choice % 4];
    calls.push_back({.kind = kCollectives[(choice >> 4) % kCollectives.size()],
                     .count = (choice >> 12) % limit,
                     .type = mixesTypes ? std::array{ncclBfloat16, ncclInt64, ncclFloat32}[index % 3] : ncclFloat32,
                     .root = static_cast<int>((choice >> 40) % ranks),
                     .inPlace = (choice >> 50) % 2 == 0,
                     .unaligned = (choice >> 51) % 4 == 0,
                     .seed = index});
  }
  return calls;
}

std::set<std::string> firstChannelsIn(const std::string& log) {
  const std::regex range(R"(channel\{Lo\.\.Hi\}=\{([0-9]+))");
  return {std::sregex_token_iterator(log.begin(), log.end(), range, 1), std::sregex_token_iterator()};
}

TEST_F(SideBySide, SmallCallsOfAGroupTakeEveryChannel) {
  const Log log("INFO", "TUNING");
  Calls calls;
  for (uint64_t seed = 0; seed < 12; ++seed) calls.push_back({.count = 16, .seed = seed});
  Team(3).runGrouped(calls);
  EXPECT_EQ(firstChannelsIn(log.text()), (std::set<std::string>{"0", "1", "2", "3", "4", "5"}));
}

TEST_F(SideBySide, GroupsOfAnyLengthAreRightUnderEveryKernel) {
  uint64_t seed = 0;
  for (const char* staged : {"0", "1"}) {
    for (const auto& [algorithm, protocol] : {std::pair{"^NVLS", "LL,LL128,Simple"},
                                              {"Ring,Tree", "LL,LL128,Simple"},
                                              {"Direct", "LL"},
                                              {"Direct", "Simple"}}) {
      SCOPED_TRACE(concat(algorithm, ' ', protocol, ", staged ", staged));
      const Variable copies("NCCL_P2P_DIRECT_DISABLE", staged);
      const Variable algorithms("NCCL_ALGO", algorithm);
      const Variable protocols("NCCL_PROTO", protocol);
      Team team(3);
      for (const size_t length : {2, 24, 40}) team.runGrouped(randomGroup(team.size(), length, ++seed, length == 24));
    }
  }
}

TEST_F(SideBySide, AGroupOfOneKindMayHaveCallsOfAnyLengthAndAlignment) {
  const Variable algorithm("NCCL_ALGO", "Direct");
  const Variable protocol("NCCL_PROTO", "LL");
  Team team(3);
  for (const Kind kind : {Kind::AllReduce, Kind::ReduceScatter, Kind::AllGather}) {
    for (const ncclDataType_t type : {ncclFloat32, ncclBfloat16, ncclFloat16}) {
      Calls calls = randomGroup(team.size(), 12, type, false);
      for (Call& call : calls) {
        call.kind = kind;
        call.type = type;
      }
      team.runGrouped(calls);
    }
  }
}

// Their lists fill several pages.
TEST_F(SideBySide, LongGroupsThatQueueUpKeepTheirOwnWorks) {
  Team(2).run([](Rank& rank) {
    std::deque<Batch> batches;
    for (uint64_t seed = 0; seed < 3; ++seed)
      batches.emplace_back(rank, Calls(40 + seed, {.count = 3 + seed, .seed = seed}));
    for (int round = 0; round < 300; ++round) REQUIRE(group([&] { batches[round / 100].issue(); }));
    for (const Batch& batch : batches) batch.check();
  });
}

TEST_F(SideBySide, RanksThatGroupDifferentlyAreToldSo) {
  Team team(2);
  const Calls calls = {{.count = 16}, {.count = 16, .seed = 1}};
  team.runGrouped(calls);
  team.runEach(calls);
  team.run([&](Rank& rank) {
    Batch batch(rank, calls);
    ncclResult_t result = ncclSuccess;
    const auto issueBoth = [&] {
      for (size_t index = 0; index < calls.size() && result == ncclSuccess; ++index) result = batch[index].issue();
    };
    if (rank.index == 0) result = group(issueBoth);
    if (rank.index == 1) issueBoth();
    while (result == ncclSuccess) REQUIRE(ncclCommGetAsyncError(rank.comm, &result));
    EXPECT_EQ(result, ncclInvalidUsage);
    expectLine(ncclGetLastError(rank.comm), "Collective [56] .AllReduce. was grouped differently by rank [01]");
    REQUIRE(ncclCommAbort(std::exchange(rank.comm, nullptr)));
    rank.workspace->wait(rank.stream());
  });
}

// Rank 0 has few blocks for each peer, and each of those has all of its own for rank 0.
TEST_F(SideBySide, TheEndsOfASendMayGiveItDifferentNumbersOfBlocks) {
  const Variable buffer("NCCL_BUFFSIZE", "65536");
  Team(4).run([](Rank& rank) {
    Calls calls;
    for (int peer = 0; peer < rank.size; ++peer) {
      if (rank.index != 0 && peer != 0) continue;
      for (const Kind kind : {Kind::Send, Kind::Recv}) {
        for (const size_t count : {200'003, 5, 70'000})
          calls.push_back({.kind = kind, .count = count, .root = peer, .seed = count});
      }
    }
    runGrouped(rank, calls);
  });
}

// Rank 1 takes its message only once rank 2 has taken all of its own, and both are longer than the FIFOs.
TEST_F(SideBySide, ASendDoesNotWaitBehindOneToAnotherPeer) {
  const Variable buffer("NCCL_BUFFSIZE", "8192");
  Team team(3);
  team.run([](Rank& rank) {
    Calls all;
    for (int peer = 0; peer < rank.size; ++peer)
      all.insert(all.end(), {{.kind = Kind::Send, .count = 300'000, .root = peer},
                             {.kind = Kind::Recv, .count = 300'000, .root = peer}});
    runGrouped(rank, all);
    const auto message = [](Kind kind, int peer) { return Call{.kind = kind, .count = 300'000, .root = peer}; };
    if (rank.index == 0) runGrouped(rank, {message(Kind::Send, 1), message(Kind::Send, 2)});
    if (rank.index == 2) runEach(rank, {message(Kind::Recv, 0), message(Kind::Send, 1)});
    if (rank.index == 1) runEach(rank, {message(Kind::Recv, 2), message(Kind::Recv, 0)});
  });
}

int channelsOfASend(const std::string& transport) {
  const Log log("INFO", "INIT");
  Team(2).run([](Rank& rank) { runGrouped(rank, ringShift(rank, 400'001)); });
  return countLines(log.text(), "Channel [0-9]+/1 : 0.[0-9]+. -> 1.[0-9]+. " + transport);
}

TEST(SendRecvChannels, AreBoundedByTheVariables) {
  const Variable channels("NCCL_MAX_NCHANNELS", "2");
  const Variable protocol("NCCL_PROTO", "Simple");
  {
    const Variable fewest("NCCL_MIN_P2P_NCHANNELS", "5");
    EXPECT_EQ(channelsOfASend("via P2P"), 5);
  }
  const Variable most("NCCL_MAX_P2P_NCHANNELS", "1");
  EXPECT_EQ(channelsOfASend("via P2P"), 1);
}

TEST(SendRecvChannels, OverANetworkAreAsManyAsAskedAndTakeAnyChunkSize) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  const Variable noShm("NCCL_SHM_DISABLE", "1");
  for (const auto& [channels, chunk] : {std::pair{3, "4096"}, {1, "512K"}}) {
    const Variable perPeer("NCCL_NCHANNELS_PER_NET_PEER", std::to_string(channels));
    const Variable chunkSize("NCCL_P2P_NET_CHUNKSIZE", chunk);
    EXPECT_EQ(channelsOfASend(".send. via NET"), channels);
  }
}

}  // namespace
}  // namespace test
