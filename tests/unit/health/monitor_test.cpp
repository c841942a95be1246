// The health monitors of a job, on a clock that the tests advance.
#include "health/monitor.h"

#include <gtest/gtest.h>

#include "fake_job.h"

namespace tutti::health_test {
namespace {

using namespace std::chrono_literals;

// Four ranks, which warn of a stall after a minute and time out after ten.
class HealthMonitorTest : public testing::Test {
 protected:
  static constexpr int kRanks = 4;

  static TimeLimits limits() {
    TimeLimits limits{Settings()};
    limits.warning = 1min;
    limits.call = 10min;
    return limits;
  }

  explicit HealthMonitorTest(Backend backend = Backend::host) {
    for (int rank = 0; rank < kRanks; ++rank) {
      monitors_.emplace_back(
          job_.plane(rank), job_.makeIo(rank), HealthMonitor::Subject{"", backend, executors_[rank].status},
          [this, rank](const Error& error) {
            EXPECT_TRUE(errors_.emplace(rank, error).second) << "rank " << rank << " got a second error";
          });
    }
  }

  void complete(std::initializer_list<int> ranks, const Call& call) {
    for (const int rank : ranks) {
      record(monitors_[rank].recorder(), call);
      monitors_[rank].wake();
      monitors_[rank].recorder().noteEnd();
    }
  }
  void getStuck(std::initializer_list<int> ranks, const Call& call) {
    for (const int rank : ranks) {
      record(monitors_[rank].recorder(), call);
      monitors_[rank].wake();
      monitors_[rank].recorder().notePoll(true);
    }
  }

  // Advances the clock, and returns the warnings that were printed meanwhile.
  std::string warningsDuring(milliseconds duration) {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    job_.advance(duration);
    std::string printed = testing::internal::GetCapturedStderr();
    return printed += testing::internal::GetCapturedStdout();
  }

  // Expects that exactly `ranks` have an error, and that each has this code and contains `words`.
  void expectErrors(std::initializer_list<int> ranks, ncclResult_t code, const std::string& words) {
    EXPECT_EQ(errors_.size(), ranks.size());
    for (const int rank : ranks) {
      ASSERT_TRUE(errors_.contains(rank)) << "rank " << rank;
      EXPECT_EQ(errors_.at(rank).code(), code);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, words, errors_.at(rank).what());
    }
  }

  FakeJob job_{kRanks, limits()};
  std::array<FakeExecutor, kRanks> executors_;
  std::map<int, Error> errors_;
  std::deque<HealthMonitor> monitors_;
};

class GpuHealthMonitorTest : public HealthMonitorTest {
 protected:
  GpuHealthMonitorTest() : HealthMonitorTest(Backend::cuda) {}

  void capture(std::initializer_list<int> ranks, StartId graph, const Call& call) {
    for (const int rank : ranks) {
      record(monitors_[rank].recorder(), call, graph);
      monitors_[rank].wake();
      monitors_[rank].recorder().noteEnd();
    }
  }
  void replay(std::initializer_list<int> ranks, StartId graph) {
    for (const int rank : ranks) executors_[rank].logStart(graph);
  }
};

TEST_F(HealthMonitorTest, StopsTickingSoonAfterTheLastCallAndResumesWithTheNext) {
  EXPECT_EQ(job_.pendingEvents(), 0);
  complete({0, 1, 2, 3}, allReduce(8));
  job_.advance(2s);
  EXPECT_EQ(job_.pendingEvents(), kRanks);
  job_.advance(1s);
  EXPECT_EQ(job_.pendingEvents(), 0);
  complete({0}, allReduce(8));
  EXPECT_EQ(job_.pendingEvents(), 1);
}

TEST_F(HealthMonitorTest, OneRankWarnsOnceOfAStallAndNamesTheLateRank) {
  getStuck({0, 1, 2}, allReduce(8));
  EXPECT_EQ(warningsDuring(60s), "");
  const std::string warnings = warningsDuring(5min);
  EXPECT_PRED_FORMAT2(
      testing::IsSubstring,
      "has waited 60 s in collective 1 (AllReduce, count 8, float32, sum). Ranks 0-2 entered it. Rank 3 on "
      "node3 (process 103) did not. This is a report (TUTTI_STALL_WARN), and no error.",
      warnings);
  EXPECT_EQ(warnings.find("has waited"), warnings.rfind("has waited")) << warnings;
  EXPECT_TRUE(errors_.empty());
}

TEST_F(HealthMonitorTest, ASlowCallThatKeepsMovingIsNoStall) {
  getStuck({0}, allReduce(8));
  for (int step = 0; step < 15; ++step) {
    EXPECT_EQ(warningsDuring(50s), "");
    monitors_[0].recorder().notePoll(false);
    monitors_[0].recorder().notePoll(true);
  }
  EXPECT_TRUE(errors_.empty());
}

TEST_F(HealthMonitorTest, WarnsAgainOfALaterStall) {
  getStuck({0}, allReduce(8));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "60 s in collective 1 ", warningsDuring(61s));
  getStuck({0}, allReduce(8));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "60 s in collective 2 ", warningsDuring(61s));
}

TEST_F(HealthMonitorTest, ATimeoutIsAnErrorOnEveryRankThatStillRuns) {
  getStuck({0, 1}, allReduce(8));
  job_.freeze(3);
  warningsDuring(10min);
  EXPECT_TRUE(errors_.empty());
  job_.advance(2s);
  expectErrors({0, 1, 2}, ncclRemoteError, "Timed out (TUTTI_TIMEOUT=600). Rank 0 of communicator");
  expectErrors({0, 1, 2}, ncclRemoteError, "Rank 3 on node3 (process 103) did not answer");
}

TEST_F(GpuHealthMonitorTest, NoticesAReplayedKernelThatWaitsAlthoughNoCallIsMade) {
  capture({0, 1, 2, 3}, 7, allReduce(8));
  job_.advance(1h);
  replay({0}, 7);
  std::string warnings;
  for (milliseconds waited = 250ms; waited < 70s; waited += 250ms) {
    executors_[0].kernelWaits(1, waited);
    warnings += warningsDuring(250ms);
  }
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "sum, in a graph). Rank 0 entered it.", warnings);
}

TEST_F(HealthMonitorTest, BlamesADeadRankAfterHalfASecondOfWaitingForIt) {
  getStuck({0}, allReduce(8));
  job_.advance(10s);
  job_.kill(3);
  job_.advance(499ms);
  EXPECT_TRUE(errors_.empty());
  job_.advance(1ms);
  expectErrors({0, 1, 2}, ncclRemoteError,
               "Rank 3 on node3 (process 103) died, and rank 0 waits for it in collective 1 ");
}

TEST_F(HealthMonitorTest, ADeathIsNoErrorForRanksThatDoNotWaitForThatRank) {
  job_.kill(3);
  getStuck({0}, rooted(Collective::recv, 8, 1));
  job_.advance(30s);
  EXPECT_TRUE(errors_.empty());
}

TEST_F(HealthMonitorTest, InACallWithARootADeathCountsOnlyIfThatVeryRankIsAwaited) {
  job_.kill(3);
  getStuck({0}, rooted(Collective::gather, 8, 0));
  for (const int awaited : {1, 3}) {
    EXPECT_TRUE(errors_.empty());
    for (int tick = 0; tick < 40; ++tick) {
      executors_[0].status->awaits(awaited) = 1;
      job_.advance(250ms);
    }
  }
  expectErrors({0, 1, 2}, ncclRemoteError, "Rank 3 on node3 (process 103) died");
}

TEST_F(HealthMonitorTest, NewsOfADepartureTravelsThroughIdleRanks) {
  for (const auto& [a, b] : {std::pair{0, 2}, {0, 3}, {1, 3}}) job_.separate(a, b);
  getStuck({0}, allReduce(8));
  monitors_[3].announceExit(ExitReason::destroyed, true);
  job_.advance(1s);
  expectErrors({0, 1, 2}, ncclRemoteError, "Rank 3 on node3 (process 103) has destroyed");
}

TEST_F(HealthMonitorTest, BlamesTheRankThatLeftFirst) {
  job_.kill(3);
  job_.advance(10ms);
  monitors_[2].announceExit(ExitReason::aborted);
  getStuck({0}, allReduce(8));
  job_.advance(1s);
  expectErrors({0, 1}, ncclRemoteError, "Rank 3 on node3 (process 103) died");
}

TEST_F(HealthMonitorTest, ARankMayLeaveAfterItsPartOfACallButNotBeforeTheNext) {
  const Call broadcast = rooted(Collective::broadcast, 8, 3);
  complete({3}, broadcast);
  monitors_[3].announceExit(ExitReason::destroyed, true);
  getStuck({0}, broadcast);
  job_.advance(30s);
  EXPECT_TRUE(errors_.empty());
  getStuck({0}, broadcast);
  job_.advance(1s);
  expectErrors({0, 1, 2}, ncclRemoteError, "has destroyed its communicator, and rank 0 waits for it in collective 2 ");
}

TEST_F(GpuHealthMonitorTest, AGpuRankThatExitsWithKernelsQueuedIsBlamedOnlyAfterFiveSeconds) {
  complete({3}, allReduce(8));
  monitors_[3].announceExit(ExitReason::exited);
  getStuck({0}, allReduce(8));
  job_.advance(5s);
  EXPECT_TRUE(errors_.empty());
  job_.advance(250ms);
  expectErrors({0, 1, 2}, ncclRemoteError, "Rank 3 on node3 (process 103) has exited");
}

TEST_F(HealthMonitorTest, AMismatchFailsEveryRankWithinATickEvenIfNobodyWaits) {
  complete({0, 1, 3}, allReduce(8));
  complete({2}, allReduce(6));
  job_.advance(250ms);
  expectErrors({0, 1, 2, 3}, ncclInvalidUsage,
               "Collective 1 differs in its count: rank 2 on node2 (process 102) called AllReduce with count 6; "
               "ranks 0-1, 3 called AllReduce with count 8.");
}

TEST_F(HealthMonitorTest, AMismatchIsReportedInPlaceOfTheExitThatItCaused) {
  complete({3}, allReduce(6));
  monitors_[3].announceExit(ExitReason::aborted);
  getStuck({0, 1, 2}, allReduce(8));
  job_.advance(2s);
  expectErrors({0, 1, 2}, ncclInvalidUsage, "rank 3 called AllReduce with count 6");
}

TEST_F(GpuHealthMonitorTest, GraphsMayBeCapturedInAnyOrderButMustBeReplayedInOne) {
  capture({0, 1, 2}, 7, allReduce(8));
  capture({0, 1, 2, 3}, 8, allReduce(6));
  capture({3}, 7, allReduce(8));
  replay({0, 1, 2, 3}, 8);
  job_.advance(1min);
  EXPECT_TRUE(errors_.empty());
  replay({1}, 7);
  replay({3}, 8);
  job_.advance(500ms);
  expectErrors({0, 1, 2, 3}, ncclInvalidUsage, "Collective 2 differs in its count: rank 1 on node1");
}

TEST_F(HealthMonitorTest, ARanksOwnFailureReachesTheOthersAndReplacesTheirLaterOnes) {
  EXPECT_STREQ(monitors_[2].reportFailure({ncclSystemError, "Out of memory."}).what(), "Out of memory.");
  job_.advance({});
  const std::string cause = "Rank 2 on node2 (process 102) failed. Out of memory.";
  expectErrors({0, 1, 3}, ncclRemoteError, cause);
  EXPECT_EQ(monitors_[0].reportFailure({ncclRemoteError, "The connection has ended."}).what(), cause);
}

TEST_F(HealthMonitorTest, AStatusQueryIsCompleteOnceEveryLivingRankHasReplied) {
  job_.kill(3);
  getStuck({1, 2}, rooted(Collective::recv, 8, 0));
  job_.advance(1s);
  monitors_[0].beginStatusQuery();
  EXPECT_FALSE(monitors_[0].isStatusQueryComplete());
  job_.advance({});
  EXPECT_TRUE(monitors_[0].isStatusQueryComplete());
  EXPECT_EQ(monitors_[0].endStatusQuery(), fmt::format("Communicator {:#x}, rank 0 of 4\n"
                                                       "  rank 0 on node0 (process 100): no call yet\n"
                                                       "  rank 3 on node3 (process 103): died\n"
                                                       "  ranks 1-2: waiting in Recv 1 from rank 0 (32 bytes)\n",
                                                       job_.plane(0).id()));
}

}  // namespace
}  // namespace tutti::health_test
