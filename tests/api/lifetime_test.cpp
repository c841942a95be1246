// Communicators made from others, and the ways to end one.
#include <gtest/gtest.h>

#include <filesystem>
#include <future>
#include <thread>
#include <utility>

#include "support/check.h"
#include "support/team.h"

namespace test {
namespace {

using Comms = std::vector<ncclComm_t>;

void expectEachCollectiveWorks(Team& team) { team.runEach(oneOfEach(team.size(), 1000)); }

Comms split(Team& parent, const std::vector<int>& colors, const std::vector<int>& keys) {
  Comms children(parent.size(), parent[0].comm);
  parent.run([&](Rank& rank) {
    REQUIRE(ncclCommSplit(rank.comm, colors[rank.index], keys[rank.index], &children[rank.index], nullptr));
  });
  return children;
}

Comms shrink(Team& parent, std::vector<int> excluded, int flags) {
  Comms children(parent.size());
  parent.run([&](Rank& rank) {
    if (std::count(excluded.begin(), excluded.end(), rank.index) > 0) return;
    REQUIRE(ncclCommShrink(rank.comm, excluded.data(), excluded.size(), &children[rank.index], nullptr, flags));
  });
  return children;
}

// The ranks of `parent`, and after them newcomers.
std::unique_ptr<Team> grow(Team& parent, int size, bool makerPassesId = true) {
  ncclUniqueId id;
  REQUIRE(ncclCommGetUniqueId(parent[parent.size() - 1].comm, &id));
  auto grown = std::make_unique<Team>(size, Team::Unjoined{});
  grown->run([&](Rank& rank) {
    if (rank.index >= parent.size()) return REQUIRE(ncclCommGrow(nullptr, size, &id, rank.index, &rank.comm, nullptr));
    const ncclUniqueId* const known = makerPassesId && rank.index == parent.size() - 1 ? &id : nullptr;
    REQUIRE(ncclCommGrow(parent[rank.index].comm, size, known, -1, &rank.comm, nullptr));
  });
  grown->expectIdentities();
  return grown;
}

// An AllReduce that only rank 0 calls. It blocks a thread: in the call on the host, and on the stream on a GPU.
class StuckCall {
 public:
  explicit StuckCall(Team& team) {
    team.runEach({Call{}});  // makes the links, for which a peer is needed
    const Rank rank = team[0];
    operation_.emplace(rank, Call{});
    if (onGpu()) REQUIRE(operation_->issue());
    ended_ = std::async(std::launch::async, [this, rank] {
      if (onGpu()) return rank.workspace->wait(rank.stream());
      EXPECT_NE(operation_->issue(), ncclSuccess);
    });
    EXPECT_EQ(ended_.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout) << "it needed no peer";
  }

  void awaitEnd() {
    ended_.get();
    operation_.reset();
  }

 private:
  std::optional<Operation> operation_;
  std::future<void> ended_;
};

TEST(Split, GroupsByColorAndOrdersByKeyThenParentRank) {
  Team parent(7);
  const Comms children = split(parent, {4, 9, 4, NCCL_SPLIT_NOCOLOR, 4, 9, 0}, {5, 1, -2, 0, 5, 0, 3});
  EXPECT_EQ(children[3], nullptr);
  Team four(parent, children, {2, 0, 4});
  Team nine(parent, children, {5, 1});
  Team zero(parent, children, {6});
  for (Team* team : {&four, &nine, &zero, &parent}) expectEachCollectiveWorks(*team);
}

TEST(Split, ChildrenSplitAgainAndOutliveTheirParent) {
  auto parent = std::make_unique<Team>(4);
  Team child(*parent, split(*parent, {0, 0, 0, 0}, {3, 2, 1, 0}), {3, 2, 1, 0});
  parent.reset();
  const Comms grandchildren = split(child, {0, 1, 0, 1}, {0, 0, 0, 0});
  Team even(child, grandchildren, {0, 2});
  Team odd(child, grandchildren, {1, 3});
  for (Team* team : {&even, &odd, &child}) expectEachCollectiveWorks(*team);
}

TEST(Split, WorksFromOneThreadInAGroup) {
  Team parent(3);
  Comms children(3);
  REQUIRE(group([&] {
    for (const Rank& rank : parent) REQUIRE(ncclCommSplit(rank.comm, 0, -rank.index, &children[rank.index], nullptr));
  }));
  Team(parent, children, {2, 1, 0}).runFromOneThread({{.kind = Kind::AllGather}});
}

TEST(Shrink, KeepsTheSurvivorsInOrderWithoutTheOthersTakingPart) {
  Team parent(5);
  Team child(parent, shrink(parent, {3, 0}, NCCL_SHRINK_DEFAULT), {1, 2, 4});
  expectEachCollectiveWorks(child);
  expectEachCollectiveWorks(parent);
}

TEST(Shrink, WithAbortFirstEndsTheParentsStuckWork) {
  Team parent(3);
  StuckCall stuck(parent);
  Team child(parent, shrink(parent, {2}, NCCL_SHRINK_ABORT), {0, 1});
  stuck.awaitEnd();
  expectEachCollectiveWorks(child);
}

TEST(Shrink, RefusesAnEmptyListTheCallerAndRanksThatDoNotExist) {
  Team parent(2);
  ncclComm_t child = nullptr;
  for (std::vector<int> excluded : {std::vector<int>{}, {0}, {2}, {-1}}) {
    expectError(ncclInvalidArgument, "[eE]xclude", [&] {
      return ncclCommShrink(parent[0].comm, excluded.data(), excluded.size(), &child, nullptr, NCCL_SHRINK_DEFAULT);
    });
  }
}

TEST(Grow, KeepsTheMembersRanksAndLeavesTheParentWorking) {
  Team parent(2);
  const std::unique_ptr<Team> child = grow(parent, 3);
  const std::unique_ptr<Team> grandchild = grow(*child, 6);
  for (Team* team : {child.get(), grandchild.get(), &parent}) expectEachCollectiveWorks(*team);
}

// nccl4py calls it so.
TEST(Grow, NeedsNoMemberToPassTheIdThatOneHasMade) {
  Team parent(2);
  for (const int size : {3, 4}) expectEachCollectiveWorks(*grow(parent, size, false));
}

TEST(Grow, ReplacesARankThatHasFailed) {
  Team parent(3);
  StuckCall stuck(parent);
  REQUIRE(ncclCommAbort(std::exchange(parent[2].comm, nullptr)));
  Team survivors(parent, shrink(parent, {2}, NCCL_SHRINK_ABORT), {0, 1});
  stuck.awaitEnd();
  expectEachCollectiveWorks(*grow(survivors, 3));
}

TEST(Grow, RefusesWhatCannotBeAGrowth) {
  Team parent(1);
  ncclComm_t comm = parent[0].comm;
  ncclComm_t child = nullptr;
  const auto expectRefusal = [](const char* cause, auto... arguments) {
    expectError(ncclInvalidArgument, cause, [&] { return ncclCommGrow(arguments..., nullptr); });
  };
  expectRefusal("calls ncclCommGetUniqueId", comm, 2, nullptr, -1, &child);
  ncclUniqueId id;
  REQUIRE(ncclCommGetUniqueId(comm, &id));
  expectRefusal("above the 1 ranks", comm, 1, &id, -1, &child);
  expectRefusal("passes -1", comm, 2, &id, 0, &child);
  expectRefusal("newcomm", comm, 2, &id, -1, nullptr);
  expectRefusal("id", nullptr, 2, nullptr, 1, &child);
  expectRefusal("rank", nullptr, 2, &id, 2, &child);
  expectRefusal("rank", nullptr, 2, &id, -1, &child);
  expectRefusal("at most", comm, INT_MAX, &id, -1, &child);
}

TEST(Revoke, EndsStuckWorkAndLeavesAHandleThatOnlySplitsOrShrinks) {
  Team parent(3);
  StuckCall stuck(parent);
  for (const Rank& rank : parent) REQUIRE(ncclCommRevoke(rank.comm, NCCL_REVOKE_DEFAULT));
  stuck.awaitEnd();
  expectError(ncclInvalidUsage, "[rR]evoke", [&] { return Operation(parent[0], {}).issue(); });

  Team same(parent, split(parent, {0, 0, 0}, {0, 0, 0}), {0, 1, 2});
  expectEachCollectiveWorks(same);
  Team fewer(parent, shrink(parent, {1}, NCCL_SHRINK_DEFAULT), {0, 2});
  expectEachCollectiveWorks(fewer);
}

TEST(Revoke, RefusesFlagsARepeatAndALaterFinalize) {
  Team team(1);
  expectError(ncclInvalidArgument, "flags", [&] { return ncclCommRevoke(team[0].comm, 1); });
  REQUIRE(ncclCommRevoke(team[0].comm, NCCL_REVOKE_DEFAULT));
  EXPECT_EQ(ncclCommRevoke(team[0].comm, NCCL_REVOKE_DEFAULT), ncclInvalidArgument);
  EXPECT_EQ(ncclCommFinalize(team[0].comm), ncclInvalidArgument);
}

TEST(Finalize, LetsIssuedWorkFinishAndCannotBeRepeated) {
  Team(2).run([](Rank& rank) {
    Batch batch(rank, oneOfEach(rank.size, 500'000));
    batch.issue();
    REQUIRE(ncclCommFinalize(rank.comm));
    batch.check();
    EXPECT_EQ(ncclCommFinalize(rank.comm), ncclInvalidArgument);
  });
}

TEST(Destroy, LetsIssuedWorkFinish) {
  Team team(2);
  Batch batch;
  for (const Rank& rank : team) batch.add(rank, {{.count = 2'000'003}});
  REQUIRE(group([&] { batch.issue(); }));
  for (Rank& rank : team) REQUIRE(ncclCommDestroy(std::exchange(rank.comm, nullptr)));
  batch.check();
}

TEST(Destroy, GivesBackEveryDescriptor) {
  const auto descriptors = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
  const auto cycle = [] { Team(3).runEach(oneOfEach(3, 1000)); };
  cycle();  // opens whatever the library and the driver keep for the life of the process
  const auto before = descriptors();
  for (int i = 0; i < 3; ++i) cycle();
  // A rendezvous closes its sockets on a thread of its own.
  for (int i = 0; i < 500 && descriptors() > before; ++i) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_LE(descriptors(), before);
}

TEST(Abort, EndsAStuckCollectiveFromAnotherThread) {
  Team team(2);
  StuckCall stuck(team);
  EXPECT_EQ(ncclCommAbort(std::exchange(team[0].comm, nullptr)), ncclSuccess);
  stuck.awaitEnd();
  EXPECT_EQ(ncclCommAbort(std::exchange(team[1].comm, nullptr)), ncclSuccess);
  Team fresh(2);
  expectEachCollectiveWorks(fresh);
}

TEST(Abort, LeavesOtherCommunicatorsWorking) {
  Team other(2);
  Team team(2);
  expectEachCollectiveWorks(other);
  for (Rank& rank : team) EXPECT_EQ(ncclCommAbort(std::exchange(rank.comm, nullptr)), ncclSuccess);
  expectEachCollectiveWorks(other);
}

TEST(Ending, ANullCommunicatorSucceeds) {
  EXPECT_EQ(ncclCommFinalize(nullptr), ncclSuccess);
  EXPECT_EQ(ncclCommDestroy(nullptr), ncclSuccess);
  EXPECT_EQ(ncclCommAbort(nullptr), ncclSuccess);
  EXPECT_EQ(ncclCommRevoke(nullptr, NCCL_REVOKE_DEFAULT), ncclSuccess);
}

TEST(Destroy, ComesAfterTheCallsAndTheFinalizeOfItsGroup) {
  for (const int blocking : {1, 0}) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    Team team(3, config);
    Batch batch;
    for (const Rank& rank : team) batch.add(rank, {Call{}});
    REQUIRE(group([&] {
      batch.issue();
      for (const Rank& rank : team) {
        if (rank.index != 0) REQUIRE(ncclCommFinalize(rank.comm));
        REQUIRE(ncclCommDestroy(rank.comm));
      }
    }));
    batch.check();
    int count = 0;
    for (Rank& rank : team) EXPECT_EQ(ncclCommCount(std::exchange(rank.comm, nullptr), &count), ncclInvalidArgument);
  }
}

TEST(Revoke, EndsANonBlockingInitWhosePeerNeverComes) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  Workspace::of(0).makeCurrent();
  ncclComm_t comm = nullptr;
  ASSERT_EQ(ncclCommInitRankConfig(&comm, 2, makeUniqueId(), 0, &config), ncclInProgress);
  const ncclResult_t revoked = ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT);
  EXPECT_TRUE(revoked == ncclSuccess || revoked == ncclInProgress) << revoked;
  EXPECT_EQ(settle(ncclInProgress, comm), ncclInvalidUsage);
  REQUIRE(ncclCommDestroy(comm));
}

}  // namespace
}  // namespace test
