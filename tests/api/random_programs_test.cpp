// Seeded random programs that are valid, against the reference. TUTTI_TEST_PROGRAMS sets how many of each kind.
//
// A program has random settings, and ranks on uneven nodes. It splits and shrinks its communicator, registers its
// buffers with some of the three, and then makes calls of every kind on all of them, singly and in groups. Every rank
// draws the same numbers, and takes its own part of what they describe.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "support/check.h"
#include "support/environment.h"
#include "support/ipc_workspace.h"
#include "support/process_team.h"
#include "support/team.h"

namespace test {
namespace {

uint64_t programCount() {
  const char* value = std::getenv("TUTTI_TEST_PROGRAMS");
  return value ? std::stoull(value) : 12;
}

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(hash({seed})) {}

  uint64_t seed() { return random_(); }
  int below(int limit) { return static_cast<int>(random_() % limit); }
  bool oneIn(int odds) { return below(odds) == 0; }
  // Small and large sizes are equally likely, and some are empty.
  size_t bytes() { return random_() % (size_t{1} << below(19)); }
  const char* pick(const std::vector<const char*>& choices) { return choices[random_() % choices.size()]; }

 private:
  std::mt19937_64 random_;
};

// They hold while it lives. The channels are few, so that the kernels of three communicators fit on one GPU.
class RandomSettings {
 public:
  explicit RandomSettings(Dice& dice) {
    const auto maybe = [&](const char* name, const std::vector<const char*>& values) {
      if (dice.oneIn(3)) set(name, dice.pick(values));
    };
    set("NCCL_IB_DISABLE", "1");
    set("NCCL_MAX_NCHANNELS", dice.pick({"1", "2", "3", "4"}));
    maybe("NCCL_ALGO", {"Ring", "Ring;AllReduce:Tree;Reduce:Tree", "Direct", "TwoShot", "^Direct",
                        "Ring;AllReduce:HalvingDoubling;AllGather:Bruck;ReduceScatter:PAT;AlltoAll:Bruck"});
    maybe("NCCL_PROTO", {"LL,Simple", "Simple", "LL128,Simple"});
    maybe("NCCL_BUFFSIZE", {"32768", "131072", "1048576"});
    maybe("NCCL_P2P_DISABLE", {"1"});
    maybe("NCCL_P2P_DIRECT_DISABLE", {"1"});
    maybe("NCCL_NET_SHARED_BUFFERS", {"0"});
    maybe("NCCL_SOCKET_NTHREADS", {"1"});
    maybe("NCCL_NTHREADS", {"128", "256"});
    maybe("TUTTI_LL_FLAG_BITS", {"5", "8"});
  }

  const std::string& text() const { return text_; }

 private:
  void set(const char* name, const char* value) {
    variables_.emplace_back(name, value);
    text_ += concat(' ', name, '=', value);
  }

  std::deque<Variable> variables_;
  std::string text_;
};

// A letter for each rank, which names its node.
std::string randomNodes(Dice& dice, int ranks) {
  const int nodes = dice.oneIn(2) ? 1 : 2 + dice.below(2);
  std::string letters;
  for (int rank = 0; rank < ranks; ++rank) letters += static_cast<char>('a' + dice.below(nodes));
  return letters;
}

// One rank's part in a program. On a GPU, no rank may be running while another is set up or torn down.
class Program {
 public:
  Program(const Rank& world, uint64_t seed) : dice_(seed), workspace_(world), comms_{workspace_.rank()} {}

  void split() {
    const uint64_t seed = dice_.seed();
    const Rank world = comms_[0];
    const uint64_t choice = hash({seed, static_cast<uint64_t>(world.index)});
    ncclComm_t child = nullptr;
    REQUIRE(ncclCommSplit(world.comm, static_cast<int>(choice % 2), static_cast<int>(choice >> 60), &child, nullptr));
    adopt(child);
  }

  void shrink() {
    const Rank world = comms_[0];
    int excluded = dice_.below(world.size);
    ncclComm_t child = nullptr;
    if (world.index != excluded) REQUIRE(ncclCommShrink(world.comm, &excluded, 1, &child, nullptr, 0));
    adopt(child);
  }

  void registerBuffers() {
    for (const Rank& rank : comms_) {
      const bool isWanted = !dice_.oneIn(4);
      void* handle = nullptr;
      if (isWanted && rank.comm != nullptr)
        REQUIRE(ncclCommRegister(rank.comm, workspace_.arena(), IpcWorkspace::kUsable, &handle));
    }
  }

  void run() {
    for (int step = 0; step < 12; ++step) {
      const bool isGrouped = dice_.oneIn(2);
      std::array<Batch, 3> batches;
      for (size_t index = 0; index < batches.size(); ++index) {
        Dice own(dice_.seed());
        if (comms_[index].comm != nullptr)
          batches[index].add(comms_[index], randomCalls(own, comms_[index], isGrouped));
      }
      const auto issueAll = [&] {
        for (size_t index = 0; index < batches.size(); ++index) batches[index].issue(static_cast<int>(index % 2));
      };
      isGrouped ? REQUIRE(group(issueAll)) : issueAll();
      for (const Batch& batch : batches) batch.check();
    }
    runPreMulSum();
  }

  void destroyChildren() {
    for (size_t index = 1; index < comms_.size(); ++index) REQUIRE(ncclCommDestroy(comms_[index].comm));
  }

 private:
  void adopt(ncclComm_t child) {
    Rank& rank = comms_.emplace_back(Rank{.workspace = &workspace_, .comm = child});
    if (child == nullptr) return;
    REQUIRE(ncclCommUserRank(child, &rank.index));
    REQUIRE(ncclCommCount(child, &rank.size));
  }

  static Call randomCall(Dice& dice, const Rank& rank, Kind kind) {
    Call call{.kind = kind, .type = kTypes[dice.below(kTypes.size())]};
    call.count = dice.bytes() / formatOf(call.type).size / (hasBlocks(kind) ? rank.size : 1);
    call.op = kOps[dice.below(kOps.size())];
    call.root = dice.below(rank.size);
    call.inPlace = dice.oneIn(2);
    call.unaligned = dice.oneIn(2);
    call.nullIfUnused = dice.oneIn(2);
    call.seed = dice.seed();
    return call;
  }

  static Calls randomCalls(Dice& dice, const Rank& rank, bool isGrouped) {
    Calls calls;
    for (int left = dice.below(3); left > 0; --left)
      calls.push_back(randomCall(dice, rank, static_cast<Kind>(dice.below(static_cast<int>(Kind::Send)))));
    for (int left = dice.below(4); left > 0; --left) {
      const Call send = randomCall(dice, rank, Kind::Send);
      Call recv = send;
      recv.kind = Kind::Recv;
      recv.root = dice.below(rank.size);
      if (!isGrouped && recv.root == send.root) continue;
      if (rank.index == recv.root) calls.push_back(send);
      if (rank.index == send.root) calls.push_back(recv);
    }
    return calls;
  }

  void runPreMulSum() {
    const Rank& rank = comms_[0];
    Call call = randomCall(dice_, rank, kReductions[dice_.below(kReductions.size())]);
    call.op = kPreMulSum;
    Bytes scalar = encodeAll(call.type, {preMulScalar(call.type, rank.index)});
    ncclRedOp_t op{};
    REQUIRE(ncclRedOpCreatePreMulSum(&op, scalar.data(), call.type, ncclScalarHostImmediate, rank.comm));
    Operation operation(rank, call);
    REQUIRE(operation.issue(rank.stream(), op));
    operation.check();
  }

  Dice dice_;
  IpcWorkspace workspace_;
  std::vector<Rank> comms_;  // The whole job, its split and its shrink, of which this rank may lack the last.
};

TEST(RandomPrograms, GiveTheReferenceWithAThreadForEachRank) {
  for (uint64_t seed = 0; seed < programCount(); ++seed) {
    Dice dice(seed);
    const RandomSettings settings(dice);
    const std::string nodes = randomNodes(dice, 2 + dice.below(5));
    SCOPED_TRACE(concat("seed ", seed, ", nodes ", nodes, settings.text()));
    std::deque<Program> programs;
    Team team(static_cast<int>(nodes.size()), Team::Unjoined{});
    const ncclUniqueId id = makeUniqueId();
    REQUIRE(group([&] {
      for (Rank& rank : team) {
        const Variable node("NCCL_HOSTID", nodes.substr(rank.index, 1));
        rank.workspace->makeCurrent();
        REQUIRE(ncclCommInitRank(&rank.comm, rank.size, id, rank.index));
      }
    }));
    for (const Rank& rank : team) programs.emplace_back(rank, seed);
    for (const auto phase :
         {&Program::split, &Program::shrink, &Program::registerBuffers, &Program::run, &Program::destroyChildren})
      team.run([&](Rank& rank) { (programs[rank.index].*phase)(); });
  }
}

TEST(RandomPrograms, GiveTheReferenceWithAProcessForEachRank) {
  // Processes that share a GPU take turns on it, so there they are fewer and run less.
  const ProcessTeam team(onGpu() ? 3 : 4);
  for (uint64_t seed = 1000; seed < 1000 + programCount() / (onGpu() ? 3 : 1); ++seed) {
    Dice dice(seed);
    const RandomSettings settings(dice);
    Rank world = team.rank();
    const std::string nodes = randomNodes(dice, world.size);
    SCOPED_TRACE(concat("seed ", seed, ", nodes ", nodes, settings.text()));
    const Variable node("NCCL_HOSTID", nodes.substr(world.index, 1));
    REQUIRE(ncclCommSplit(team.rank().comm, 0, 0, &world.comm, nullptr));
    Program program(world, seed);
    program.split();
    program.shrink();
    program.registerBuffers();
    program.run();
    program.destroyChildren();
    REQUIRE(ncclCommDestroy(world.comm));
  }
}

}  // namespace
}  // namespace test
