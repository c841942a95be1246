// The flight recorder, and the wait clock that samples it.
#include <gtest/gtest.h>

#include "fake_job.h"
#include "health/wait_clock.h"

namespace tutti::health_test {
namespace {

using namespace std::chrono_literals;

TEST(FlightRecorder, NumbersEachTrackFromOneAndGivesAGroupOneBatch) {
  FlightRecorder recorder(3, 0, nullptr);
  const std::vector<Call> group = {allReduce(8), rooted(Collective::send, 8, 1), rooted(Collective::recv, 8, 1)};
  EXPECT_EQ(recorder.record(group).number, 1);
  EXPECT_EQ(record(recorder, rooted(Collective::send, 8, 1)), 2);
  EXPECT_EQ(recorder.latestOn(kCollectiveTrack).number, 1);
  EXPECT_EQ(recorder.latestOn(sendTrack(1)).number, 2);
  EXPECT_EQ(recorder.latestOn(receiveTrack(1)).number, 1);
  EXPECT_EQ(recorder.latestOn(sendTrack(2)).number, 0);
  EXPECT_EQ(recorder.callsOfBatch(1).size(), 3);
  EXPECT_EQ(recorder.latest().size(), 3);
}

TEST(FlightRecorder, LeavesOutATransferToItselfButNoEmptyCall) {
  FlightRecorder recorder(2, 0, nullptr);
  record(recorder, rooted(Collective::send, 0, 1));
  record(recorder, rooted(Collective::send, 8, 0));
  record(recorder, allReduce(0));
  EXPECT_EQ(recorder.recent(10).size(), 2);
  EXPECT_EQ(recorder.latestOn(sendTrack(0)).number, 0);
}

TEST(FlightRecorder, ADigestStillShowsAnEarlierDifference) {
  const auto digestAfter = [](size_t firstCount) {
    FlightRecorder recorder(2, 0, nullptr);
    record(recorder, allReduce(firstCount));
    record(recorder, allReduce(8));
    return recorder.latestOn(kCollectiveTrack).digest;
  };
  EXPECT_EQ(digestAfter(1), digestAfter(1));
  EXPECT_NE(digestAfter(1), digestAfter(2));
}

TEST(FlightRecorder, ForgetsOldCallsButNeverTheLastOfATrack) {
  FlightRecorder recorder(2, 0, nullptr);
  record(recorder, rooted(Collective::send, 8, 1));
  for (size_t count = 1; count <= FlightRecorder::kCapacity + 2; ++count) record(recorder, allReduce(count));
  EXPECT_FALSE(recorder.find(kCollectiveTrack, 2));
  EXPECT_EQ(recorder.find(kCollectiveTrack, 3).value_or(RecordedCall{}).blockBytes, 12);
  EXPECT_EQ(recorder.callsOn(kCollectiveTrack).front().number, 3);
  EXPECT_EQ(recorder.recent(2).back().number, FlightRecorder::kCapacity + 2);
  EXPECT_TRUE(recorder.callsOn(sendTrack(1)).empty());
  EXPECT_TRUE(recorder.find(sendTrack(1), 1));
}

TEST(FlightRecorder, KeepsAllOfABatchThatIsLongerThanItsRing) {
  FlightRecorder recorder(2, 0, nullptr);
  for (size_t count = 0; count < FlightRecorder::kCapacity + 5; ++count) record(recorder, allReduce(count));
  const std::vector<Call> group(3 * FlightRecorder::kCapacity, allReduce(8));
  const RecordedCalls found = recorder.callsOfBatch(recorder.record(group).number);
  ASSERT_EQ(found.size(), group.size());
  EXPECT_TRUE(std::ranges::is_sorted(found, {}, &RecordedCall::number));
}

TEST(FlightRecorder, StampsEqualCallsDifferently) {
  const FlightRecorder recorder(2, 0, nullptr);
  std::vector<Call> calls = {allReduce(8), allReduce(8)};
  for (const Backend backend : {Backend::host, Backend::cuda}) {
    recorder.stamp(calls, backend);
    EXPECT_NE(calls[0].signature(), calls[1].signature());
  }
}

TEST(FlightRecorder, NumbersCallsAsTheyRunOnceThereAreGraphs) {
  FakeExecutor executor;
  FlightRecorder recorder(2, 0, executor.status);
  record(recorder, allReduce(1), 7);
  record(recorder, allReduce(2), 7);
  record(recorder, allReduce(3));
  record(recorder, allReduce(4));
  EXPECT_TRUE(recorder.recent(10).empty());
  for (const StartId start : {kDirectStart, 7U, 7U, kDirectStart}) executor.logStart(start);
  record(recorder, allReduce(5));
  executor.logStart(kDirectStart);
  recorder.catchUp();

  FlightRecorder direct(2, 1, nullptr);
  for (const size_t count : {3, 1, 2, 1, 2, 4, 5}) record(direct, allReduce(count));
  EXPECT_EQ(recorder.latestOn(kCollectiveTrack).number, 7);
  EXPECT_EQ(recorder.latestOn(kCollectiveTrack).digest, direct.latestOn(kCollectiveTrack).digest);
}

TEST(FlightRecorder, KnowsWhenTheStartLogHasOverflowed) {
  FakeExecutor executor;
  FlightRecorder recorder(2, 0, executor.status);
  record(recorder, allReduce(1), 7);
  for (const uint32_t replays : {ExecutorStatus::kStartsKept, ExecutorStatus::kStartsKept + 1}) {
    EXPECT_FALSE(recorder.hasLostCount());
    for (uint32_t replay = 0; replay < replays; ++replay) executor.logStart(7);
    recorder.catchUp();
  }
  EXPECT_TRUE(recorder.hasLostCount());
}

TEST(FlightRecorder, ForgetsOnlyTheGraphsThatHaveLongBeenUnused) {
  constexpr StartId kBusy = 7;
  constexpr StartId kIdle = 8;
  FakeExecutor executor;
  FlightRecorder recorder(2, 0, executor.status);
  record(recorder, allReduce(1), kBusy);
  record(recorder, allReduce(2), kIdle);
  const std::vector<Call> calls(FlightRecorder::kCapturedCallsKept / 4, allReduce(3));
  for (StartId graph = 100; graph < 110; ++graph) {
    executor.logStart(kBusy);
    recorder.record(calls, graph);
  }
  EXPECT_FALSE(recorder.hasLostCount());
  EXPECT_EQ(recorder.latestOn(kCollectiveTrack).number, 10);
  executor.logStart(kIdle);
  recorder.catchUp();
  EXPECT_TRUE(recorder.hasLostCount());
}

class WaitClockTest : public testing::Test {
 protected:
  milliseconds waitedAfter(int samples) {
    for (int sample = 0; sample < samples; ++sample) clock_.sample(250ms);
    return clock_.waited();
  }

  FakeExecutor executor_;
  FlightRecorder recorder_{2, 0, executor_.status};
  WaitClock clock_{recorder_, executor_.status, 2};
};

TEST_F(WaitClockTest, CountsThePeriodsBetweenSamplesThatFindTheThreadStuck) {
  record(recorder_, allReduce(8));
  recorder_.notePoll(true);
  EXPECT_EQ(waitedAfter(1), 0ms);
  EXPECT_EQ(waitedAfter(4), 1000ms);
  EXPECT_EQ(clock_.batch(), 1);
}

TEST_F(WaitClockTest, StartsAgainAfterProgressBetweenTwoSamples) {
  record(recorder_, allReduce(8));
  recorder_.notePoll(true);
  waitedAfter(5);
  EXPECT_FALSE(clock_.sample(250ms));
  recorder_.notePoll(false);
  recorder_.notePoll(true);
  EXPECT_TRUE(clock_.sample(250ms));
  EXPECT_EQ(clock_.waited(), 0ms);
}

TEST_F(WaitClockTest, TakesNeitherALongComputationNorAFinishedCallForAWait) {
  record(recorder_, allReduce(8));
  EXPECT_EQ(waitedAfter(5), 0ms);
  recorder_.notePoll(true);
  recorder_.noteEnd();
  EXPECT_EQ(waitedAfter(5), 0ms);
}

TEST_F(WaitClockTest, FollowsAWaitingKernelWhoseBatchIsOlderThanTheThreads) {
  record(recorder_, allReduce(8));
  record(recorder_, allReduce(8));
  executor_.kernelWaits(1, 300ms);
  EXPECT_EQ(waitedAfter(1), 300ms);
  EXPECT_EQ(clock_.batch(), 1);
  EXPECT_EQ(waitedAfter(1), 0ms);  // The kernel has not reported again, so it has gone on.
}

TEST_F(WaitClockTest, DoesNotCountTheTimeForWhichTheWholeJobWasSuspended) {
  executor_.kernelWaits(1, 300ms);
  waitedAfter(1);
  executor_.kernelWaits(1, 1h);
  EXPECT_EQ(waitedAfter(1), 800ms);
}

}  // namespace
}  // namespace tutti::health_test
