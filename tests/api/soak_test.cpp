// Seeded random traffic on two communicators at once. TUTTI_SOAK_ROUNDS sets how much.
#include <gtest/gtest.h>

#include <optional>
#include <random>
#include <thread>

#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"
#if TUTTI_WITH_CUDA
#include "support/cuda_objects.h"
#include "support/slow_copy.h"
#endif

namespace test {
namespace {

uint64_t rounds() {
  const char* value = std::getenv("TUTTI_SOAK_ROUNDS");
  return value ? std::stoull(value) : 100;
}

// The application's own kernels, on a stream for each rank. The host back end has none.
class ComputeLoad {
 public:
#if TUTTI_WITH_CUDA
  explicit ComputeLoad(Team& team) : streams_(team.size()), ends_(team.size()) {
    if (onGpu()) team.run([&](Rank& rank) { streams_[rank.index] = makeStream(); });
  }

  // The end is marked at once. These streams may share a hardware queue with another rank's, so a later mark could land
  // behind that rank's next kernel, which waits for ours.
  void start(const Rank& rank) {
    if (!onGpu()) return;
    REQUIRE(slowCopy(nullptr, nullptr, 0, 300, streams_[rank.index].get()));
    ends_[rank.index].emplace(rank.workspace->device(), streams_[rank.index].get());
  }

  void wait(const Rank& rank) const {
    if (const std::optional<StreamMark>& end = ends_[rank.index]) end->await();
  }

 private:
  std::vector<Stream> streams_;
  std::vector<std::optional<StreamMark>> ends_;
#else
  explicit ComputeLoad(Team&) {}
  void start(const Rank&) {}
  void wait(const Rank&) const {}
#endif
};

// Every rank draws the same numbers, and so makes the same calls.
Calls randomCalls(std::mt19937_64& random, const Rank& rank, bool grouped) {
  const auto randomBytes = [&] {
    const size_t limit = size_t{1} << random() % 22;
    return random() % limit;
  };
  Calls calls(1 + random() % 4);
  for (Call& call : calls) {
    call.kind = static_cast<Kind>(random() % static_cast<int>(Kind::Send));
    call.type = kTypes[random() % kTypes.size()];
    call.count = randomBytes() / formatOf(call.type).size / (hasBlocks(call.kind) ? rank.size : 1);
    call.op = kOps[random() % kOps.size()];
    call.root = random() % rank.size;
    call.inPlace = random() % 2;
    call.unaligned = random() % 2;
    call.seed = random();
  }
  if (grouped && random() % 2) {
    for (const Call& call : ringShift(rank, randomBytes() / sizeof(float))) calls.push_back(call);
  }
  return calls;
}

void runRound(uint64_t round, const Rank& first, const Rank& second, ComputeLoad& load) {
  SCOPED_TRACE(concat("round ", round));
  std::mt19937_64 random(hash({round, static_cast<uint64_t>(first.size)}));
  enum Grouping { None, EachCommunicator, Both };
  const auto grouping = static_cast<Grouping>(random() % 3);
  Batch ofFirst(first, randomCalls(random, first, grouping != None));
  Batch ofSecond(second, randomCalls(random, second, grouping != None));

  const auto issue = [&](Batch& batch, int stream) {
    const auto late = static_cast<int>(random() % (2 * first.size));
    if (late == first.index) std::this_thread::sleep_for(std::chrono::microseconds(round % 7 * 200));
    if (grouping == None) return batch.issue(stream);
    REQUIRE(group([&] { batch.issue(stream); }));
  };
  const auto issueBoth = [&] {
    issue(ofFirst, 0);
    issue(ofSecond, 1);
  };
  load.start(first);
  grouping == Both ? REQUIRE(group(issueBoth)) : issueBoth();
  ofFirst.check();
  ofSecond.check();
  load.wait(first);
}

class Soak : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Ranks, Soak, testing::Values(3, 4, 8), testing::PrintToStringParamName());

void soak(Team& first, Team& second) {
  ComputeLoad load(first);
  const uint64_t count = rounds();
  first.run([&](Rank& rank) {
    for (uint64_t round = 0; round < count; ++round) runRound(round, rank, second[rank.index], load);
  });
}

// Calls with and without a buffer exchange share the FIFOs of the first, and the second has every call go through its
// slots.
TEST_P(Soak, KeepsDirectExactWithAndWithoutZeroCopy) {
  const Variable algorithms("NCCL_ALGO", "TwoShot;Broadcast:OneShot;Reduce:Direct");
  const Variable protocols("NCCL_PROTO", "Simple;ReduceScatter:LL,Simple");
  const Variable flags("TUTTI_LL_FLAG_BITS", "6");
  const Variable buffer("NCCL_BUFFSIZE", "131072");
  Team first(GetParam());
  const Variable otherAlgorithms("NCCL_ALGO", "Direct;Broadcast:TwoShot");
  const Variable otherProtocols("NCCL_PROTO", "LL,Simple;AllGather:LL;Broadcast:LL");
  const Variable staged("NCCL_P2P_DIRECT_DISABLE", "1");
  Team second(GetParam());
  soak(first, second);
}

// Their messages hold ranges of chunks, and their partial sums wait in scratch, which each call uses again.
TEST_P(Soak, KeepsTheLogStepAlgorithmsExact) {
  const Variable algorithms("NCCL_ALGO",
                            "Ring;AllReduce:HalvingDoubling;AllGather:Bruck;ReduceScatter:PAT;AlltoAll:Bruck");
  const Variable flags("TUTTI_LL_FLAG_BITS", "6");
  const Variable buffer("NCCL_BUFFSIZE", "262144");
  Team first(GetParam());
  const Variable others("NCCL_ALGO", "Ring;AllReduce:RecursiveDoubling;AllGather:PAT;ReduceScatter:HalvingDoubling");
  const Variable protocols("NCCL_PROTO", "LL,Simple;AllGather:LL128;ReduceScatter:LL");
  Team second(GetParam());
  soak(first, second);
}

// The first communicator chooses for itself. The second is made to mix everything, in FIFOs that wrap often.
TEST_P(Soak, KeepsTwoBusyCommunicatorsExact) {
  Team first(GetParam());
  const Variable algorithms("NCCL_ALGO", "Ring;AllReduce:Tree;Broadcast:Tree");
  const Variable protocols("NCCL_PROTO", "LL,Simple;AllReduce:LL128;AllGather:LL;Reduce:LL128;Broadcast:Simple");
  const Variable nodes("TUTTI_TREE_NODES", "4");
  const Variable flags("TUTTI_LL_FLAG_BITS", "6");
  const Variable buffer("NCCL_BUFFSIZE", "262144");
  Team second(GetParam());
  soak(first, second);
}

}  // namespace
}  // namespace test
