// Buffers that end where their allocations end. Guard bytes show only writes, and memcheck knows only allocations, so
// it is here that memcheck can see a kernel read too far.
#include <gtest/gtest.h>

#include <map>

#include "support/cuda_objects.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

// Freeing waits for the whole GPU, so one thread must drive all the ranks that use these.
class TightWorkspace : public GuestWorkspace {
 public:
  explicit TightWorkspace(Workspace& owner) : GuestWorkspace(owner) {}

  uint8_t* take(size_t bytes) override {
    makeCurrent();
    uint8_t* block = nullptr;
    REQUIRE(cudaMalloc(&block, bytes));
    allocations_[block].reset(block);
    return block;
  }
  void giveBack(uint8_t* block) override { allocations_.erase(block); }
  size_t guardBytes() const override { return 0; }

 private:
  uint8_t* arena() const override { return nullptr; }

  std::map<uint8_t*, CudaOwner<void*, cudaFree>> allocations_;
};

// Ends inside a word, inside a pack and inside a row, on the kernels' fast paths and on their general ones.
Calls raggedCalls(std::span<const Kind> kinds) {
  constexpr std::array<std::pair<ncclDataType_t, size_t>, 6> kShapes{{{ncclInt8, 2051},
                                                                      {ncclBfloat16, 1001},
                                                                      {ncclFloat32, 30},
                                                                      {ncclFloat32, 1028},
                                                                      {ncclFloat32, 100'003},
                                                                      {ncclFloat32, 100'004}}};
  Calls calls;
  for (const Kind kind : kinds) {
    for (const auto& [type, count] : kShapes) {
      for (const bool unaligned : {false, true}) {
        calls.push_back({.kind = kind, .count = count, .type = type, .root = 1, .unaligned = unaligned});
      }
    }
  }
  return calls;
}

class TightBuffers : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_GPU(); }

  static void expectExact(std::span<const Kind> kinds, int ranks = 3) {
    std::deque<TightWorkspace> workspaces;
    Team team(ranks);
    for (Rank& rank : team) rank.workspace = &workspaces.emplace_back(*rank.workspace);
    team.runFromOneThread(raggedCalls(kinds));
  }
};

TEST_F(TightBuffers, ServeRingAndTree) {
  for (const char* algorithmName : {"Ring", "Tree;AllGather:Ring;ReduceScatter:Ring"}) {
    for (const char* protocolName : {"LL", "LL128", "Simple"}) {
      const Variable algorithm("NCCL_ALGO", algorithmName);
      const Variable protocol("NCCL_PROTO", protocolName);
      SCOPED_TRACE(concat(algorithmName, ' ', protocolName));
      expectExact(kCollectives);
    }
  }
}

TEST_F(TightBuffers, ServeTheLogStepAlgorithms) {
  for (const auto& [name, kinds] : std::map<std::string, std::vector<Kind>>{
           {"RecursiveDoubling", {Kind::AllReduce}},
           {"HalvingDoubling", {Kind::AllReduce, Kind::AllGather, Kind::ReduceScatter}},
           {"Bruck", {Kind::AllGather, Kind::AlltoAll}},
           {"PAT", {Kind::AllGather, Kind::ReduceScatter}}}) {
    for (const char* protocolName : {"LL", "LL128", "Simple"}) {
      const Variable algorithm("NCCL_ALGO", name);
      const Variable protocol("NCCL_PROTO", protocolName);
      SCOPED_TRACE(concat(name, ' ', protocolName));
      expectExact(kinds, 5);
    }
  }
}

TEST_F(TightBuffers, ServeDirectWithAndWithoutZeroCopy) {
  for (const char* shots : {"OneShot", "TwoShot"}) {
    for (const auto& [protocolName, staged] : {std::pair{"LL", "1"}, {"Simple", "1"}, {"Simple", "0"}}) {
      const Variable algorithm("NCCL_ALGO", shots);
      const Variable protocol("NCCL_PROTO", protocolName);
      const Variable forbidden("NCCL_P2P_DIRECT_DISABLE", staged);
      SCOPED_TRACE(concat(shots, ' ', protocolName, ", staged ", staged));
      expectExact(kCollectives);
      expectExact(kExchanges);
    }
  }
}

// A fault on purpose. tools/memcheck.sh runs it first, because a clean run means nothing unless this one is reported.
TEST_F(TightBuffers, DISABLED_AreReadPastTheEndByACallThatIsTooLong) {
  constexpr size_t kBytes = 1001;
  Team team(2);
  std::deque<TightWorkspace> workspaces;
  std::deque<Buffer> inputs;
  std::deque<Buffer> outputs;
  for (const Rank& rank : team) {
    inputs.emplace_back(workspaces.emplace_back(*rank.workspace), Bytes(kBytes - 1));
    outputs.emplace_back(*rank.workspace, Bytes(kBytes, kPoison));
  }
  team.run([&](Rank& rank) {
    REQUIRE(ncclAllReduce(inputs[rank.index].data(), outputs[rank.index].data(), kBytes, ncclInt8, ncclSum, rank.comm,
                          rank.stream()));
    rank.workspace->wait(rank.stream());
  });
}

}  // namespace
}  // namespace test
