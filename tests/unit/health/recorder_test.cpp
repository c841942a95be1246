// The flight recorder, and the wait clock that samples it.
#include <gtest/gtest.h>

#include "fake_job.h"
#include "health/wait_clock.h"

namespace tutti::health_test {
namespace {

using namespace std::chrono_literals;

TEST(FlightRecorder, NumbersEachTrackFromOneAndGivesAGroupOneBatch) {
  FlightRecorder recorder(3, 0);
  const std::vector<Call> group = {allReduce(8), rooted(Collective::send, 8, 1), rooted(Collective::recv, 8, 1)};
  EXPECT_EQ(recorder.record(group, false), 1);
  EXPECT_EQ(record(recorder, rooted(Collective::send, 8, 1)), 2);
  EXPECT_EQ(recorder.latestOn(kCollectiveTrack).number, 1);
  EXPECT_EQ(recorder.latestOn(sendTrack(1)).number, 2);
  EXPECT_EQ(recorder.latestOn(receiveTrack(1)).number, 1);
  EXPECT_EQ(recorder.latestOn(sendTrack(2)).number, 0);
  EXPECT_EQ(recorder.callsOfBatch(1).size(), 3);
  EXPECT_EQ(recorder.latest().size(), 3);
}

TEST(FlightRecorder, LeavesOutTransfersThatReachNoPeer) {
  FlightRecorder recorder(2, 0);
  record(recorder, rooted(Collective::send, 0, 1));
  record(recorder, rooted(Collective::send, 8, 0));
  EXPECT_TRUE(recorder.recent(10).empty());
}

TEST(FlightRecorder, ADigestStillShowsAnEarlierDifference) {
  const auto digestAfter = [](size_t firstCount) {
    FlightRecorder recorder(2, 0);
    record(recorder, allReduce(firstCount));
    record(recorder, allReduce(8));
    return recorder.latestOn(kCollectiveTrack).digest;
  };
  EXPECT_EQ(digestAfter(1), digestAfter(1));
  EXPECT_NE(digestAfter(1), digestAfter(2));
}

TEST(FlightRecorder, ForgetsOldCallsButNeverTheLastOfATrack) {
  FlightRecorder recorder(2, 0);
  record(recorder, rooted(Collective::send, 8, 1));
  for (size_t count = 1; count <= FlightRecorder::kCapacity + 2; ++count) record(recorder, allReduce(count));
  EXPECT_FALSE(recorder.find(kCollectiveTrack, 2));
  EXPECT_EQ(recorder.find(kCollectiveTrack, 3).value_or(RecordedCall{}).blockBytes, 12);
  EXPECT_EQ(recorder.callsOn(kCollectiveTrack).front().number, 3);
  EXPECT_EQ(recorder.recent(2).back().number, FlightRecorder::kCapacity + 2);
  EXPECT_TRUE(recorder.callsOn(sendTrack(1)).empty());
  EXPECT_TRUE(recorder.find(sendTrack(1), 1));
}

TEST(FlightRecorder, StampsEqualCallsDifferentlyOnlyIfTheyRunInOrder) {
  const FlightRecorder recorder(2, 0);
  std::vector<Call> calls = {allReduce(8), allReduce(8)};
  recorder.stamp(calls, true);
  EXPECT_NE(calls[0].signature(), calls[1].signature());
  recorder.stamp(calls, false);
  EXPECT_EQ(calls[0].signature(), calls[1].signature());
}

class WaitClockTest : public testing::Test {
 protected:
  milliseconds waitedAfter(int samples) {
    for (int sample = 0; sample < samples; ++sample) clock_.sample(250ms);
    return clock_.waited();
  }
  // Does what a kernel does that has waited for `waited` in `batch`.
  void kernelReports(uint32_t batch, milliseconds waited) { *sign_ = uint64_t{batch} << 32 | waited.count(); }

  FlightRecorder recorder_{2, 0};
  WaitClock clock_{recorder_};
  std::shared_ptr<WaitSign> sign_ = std::make_shared<WaitSign>(0);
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
  clock_.watchKernels(sign_);
  record(recorder_, allReduce(8));
  record(recorder_, allReduce(8));
  kernelReports(1, 300ms);
  EXPECT_EQ(waitedAfter(1), 300ms);
  EXPECT_EQ(clock_.batch(), 1);
  EXPECT_EQ(waitedAfter(1), 0ms);  // The kernel has not reported again, so it has gone on.
}

TEST_F(WaitClockTest, DoesNotCountTheTimeForWhichTheWholeJobWasSuspended) {
  clock_.watchKernels(sign_);
  kernelReports(1, 300ms);
  waitedAfter(1);
  kernelReports(1, 1h);
  EXPECT_EQ(waitedAfter(1), 800ms);
}

}  // namespace
}  // namespace tutti::health_test
