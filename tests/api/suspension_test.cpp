// ncclCommSuspend, ncclCommResume and ncclCommMemStats.
#include <gtest/gtest.h>

#include "support/check.h"
#include "support/environment.h"
#include "support/memory_use.h"
#include "support/process_team.h"
#include "support/team.h"

namespace test {
namespace {

uint64_t statOf(const Rank& rank, ncclCommMemStat_t stat) {
  uint64_t value = 77;
  REQUIRE(ncclCommMemStats(rank.comm, stat, &value));
  return value;
}

void suspend(const Rank& rank) { REQUIRE(settle(ncclCommSuspend(rank.comm, NCCL_SUSPEND_MEM), rank.comm)); }
void resume(const Rank& rank) { REQUIRE(settle(ncclCommResume(rank.comm), rank.comm)); }

// Each round finds the FIFOs where the one before has left them, and the later ones need new links.
void workWithBreaks(const Rank& rank) {
  for (const size_t bytes : {100, 40'000, 600'000, 100}) {
    suspend(rank);
    EXPECT_EQ(statOf(rank, ncclStatGpuMemSuspended), 1U);
    resume(rank);
    EXPECT_EQ(statOf(rank, ncclStatGpuMemSuspended), 0U);
    runEach(rank, oneOfEach(rank.size, bytes));
    runGrouped(rank, ringShift(rank, bytes));
  }
}

TEST(Suspend, ThreadsGoOnAfterResumeUnderEachProtocol) {
  for (const char* name : {"LL", "LL128", "Simple"}) {
    const Variable protocol("NCCL_PROTO", name);
    Team(3).run(workWithBreaks);
  }
}

TEST(Suspend, ProcessesGoOnAfterResume) { workWithBreaks(ProcessTeam(2).rank()); }

TEST(Suspend, NonBlockingRanksGoOnAfterResumeOverTheNetwork) {
  const Variable noP2p("NCCL_P2P_DISABLE", "1");
  const Variable noShm("NCCL_SHM_DISABLE", "1");
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  Team team(2, config);
  team.runFromOneThread({Call{}});
  team.run(suspend);
  team.run(resume);
  team.runFromOneThread({Call{}, {.kind = Kind::AlltoAll}});
}

TEST(Suspend, GivesBackNineTenthsOfTheLinksMemory) {
  constexpr int kFifoBytes = 4 << 20;
  const Variable fifo("NCCL_BUFFSIZE", std::to_string(kFifoBytes));
  const Variable most("NCCL_MAX_NCHANNELS", "2");
  Team team(2);
  // The host takes a page only once it is touched, so every slot is used.
  for (const char* selection : {"RING_LL+^RING_LL128", "RING_LL128", "RING_SIMPLE"}) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.algSelection = selection;
    team.runEach({{.count = kFifoBytes / 2, .inPlace = true, .keepsCount = true, .config = &config}});
  }
  constexpr uint64_t kSlotBytesOfARank = uint64_t{2} * 3 * kFifoBytes;
  const uint64_t releasable = statOf(team[0], ncclStatGpuMemSuspend);
  EXPECT_GE(releasable, kSlotBytesOfARank);
  EXPECT_EQ(statOf(team[0], ncclStatGpuMemTotal), releasable + statOf(team[0], ncclStatGpuMemPersist));
  const int64_t returned = typicalDifference([&] {
    const int64_t before = bytesInUse();
    team.run(suspend);
    const int64_t after = bytesInUse();
    team.run(resume);
    return before - after;
  });
  EXPECT_GE(returned, 0.9 * team.size() * kSlotBytesOfARank);
}

TEST(Suspend, KeepsASendThatHasYetToBeReceived) {
  Team(2).run([](Rank& rank) {
    runGrouped(rank, ringShift(rank, 100));  // makes the links, for which both ends are needed
    if (rank.index == 0) runEach(rank, {{.kind = Kind::Send, .count = 100, .root = 1, .seed = 1}});
    suspend(rank);
    resume(rank);
    if (rank.index == 1) runEach(rank, {{.kind = Kind::Recv, .count = 100, .root = 0, .seed = 1}});
  });
}

TEST(Suspend, LlTellsFreshPagesFromDataWhereverItsFlagsStand) {
  const Variable algorithm("NCCL_ALGO", "Ring");
  const Variable protocol("NCCL_PROTO", "LL");
  const Variable flags("TUTTI_LL_FLAG_BITS", "5");
  Team(2).run([](Rank& rank) {
    for (uint64_t round = 0; round < 40; ++round) {
      runEach(rank, {{.count = round % 3 == 0 ? 3000U : 10U, .seed = round}});
      suspend(rank);
      resume(rank);
    }
  });
}

TEST(Suspend, RefusesWorkAndRepeatsButLetsTheCommunicatorEnd) {
  Team team(2);
  team.runEach({Call{}});
  ncclComm_t comm = team[0].comm;
  expectError(ncclInvalidUsage, "suspended", [&] { return ncclCommResume(comm); });
  expectError(ncclInvalidArgument, "flags", [&] { return ncclCommSuspend(comm, 2); });
  uint64_t value = 0;
  expectError(ncclInvalidArgument, "value", [&] { return ncclCommMemStats(comm, ncclStatGpuMemTotal, nullptr); });
  REQUIRE(ncclCommSuspend(comm, 0));
  REQUIRE(ncclCommMemStats(comm, ncclStatGpuMemSuspended, &value));
  EXPECT_EQ(value, 0U);

  REQUIRE(group([&] {
    for (const Rank& rank : team) REQUIRE(ncclCommSuspend(rank.comm, NCCL_SUSPEND_MEM));
  }));
  expectError(ncclInvalidUsage, "suspended", [&] { return ncclCommSuspend(comm, NCCL_SUSPEND_MEM); });
  expectError(ncclInvalidUsage, "ncclCommResume", [&] { return Operation(team[0], {}).issue(); });
}

}  // namespace
}  // namespace test
