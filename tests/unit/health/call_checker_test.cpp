// How two ranks find the first of their calls that differs.
#include "health/call_checker.h"

#include <gtest/gtest.h>

#include "fake_job.h"

namespace tutti::health_test {
namespace {

class CallCheckerTest : public testing::Test {
 protected:
  static constexpr uint32_t kTag = 8;

  struct Rank {
    Rank(FakeJob& job, int rank)
        : io(job.makeIo(rank)),
          recorder(2, rank, nullptr),
          checker(job.plane(rank), *io, recorder, kTag),
          subscription(io->subscribe(
              kTag, [this](const Message& message) { checker.onMessage(message.sender, message.body); })) {}

    std::unique_ptr<HealthIo> io;
    FlightRecorder recorder;
    CallChecker checker;
    Subscription subscription;
  };

  void exchange(bool withAllTransfers = false) {
    for (Rank* rank : {&zero_, &one_}) rank->checker.exchange(withAllTransfers);
    job_.advance({});
  }
  // As found by either rank. Its text is empty if neither has found one.
  Mismatch found() const { return zero_.checker.mismatch().value_or(one_.checker.mismatch().value_or(Mismatch{})); }

  FakeJob job_{2};
  Rank zero_{job_, 0};
  Rank one_{job_, 1};
};

TEST_F(CallCheckerTest, EqualCallsCostOneMessageEachWayHoweverManyTheyAre) {
  for (size_t count = 1; count <= 100; ++count) {
    for (Rank* rank : {&zero_, &one_}) record(rank->recorder, allReduce(count));
  }
  exchange();
  exchange();
  EXPECT_EQ(found().text, "");
  EXPECT_EQ(job_.messagesSent(), 2);
}

TEST_F(CallCheckerTest, NamesTheFirstCallThatDiffersAndNotALaterOne) {
  for (const size_t count : {8, 10, 8, 30}) record(zero_.recorder, allReduce(count));
  for (const size_t count : {8, 20, 8, 40}) record(one_.recorder, allReduce(count));
  exchange();
  EXPECT_EQ(found().collective, 2);
  EXPECT_EQ(found().text,
            "Collective 2 differs in its count: rank 0 on node0 (process 100) called AllReduce with count 10; "
            "rank 1 called AllReduce with count 20.");
}

TEST_F(CallCheckerTest, ComparesWithARankThatIsAheadOnlyOnceItHasCaughtUp) {
  for (const size_t count : {8, 10}) record(zero_.recorder, allReduce(count));
  record(one_.recorder, allReduce(8));
  exchange();
  EXPECT_EQ(found().text, "");
  record(one_.recorder, allReduce(20));
  exchange();
  EXPECT_EQ(found().collective, 2);
}

TEST_F(CallCheckerTest, ComparesASendWithItsRecvOnlyWhenAskedTo) {
  record(zero_.recorder, rooted(Collective::send, 10, 1));
  record(one_.recorder, rooted(Collective::recv, 20, 0));
  exchange();
  EXPECT_EQ(job_.messagesSent(), 0);
  exchange(true);
  EXPECT_EQ(found().text,
            "Send 1 and its Recv differ in size: rank 0 on node0 (process 100) sends 40 bytes (count 10, float32), "
            "but rank 1 on node1 (process 101) receives 80 bytes (count 20, float32).");
}

TEST_F(CallCheckerTest, SaysSoWhenTheDifferenceIsOlderThanTheRecords) {
  record(zero_.recorder, allReduce(10));
  record(one_.recorder, allReduce(20));
  for (size_t call = 0; call < FlightRecorder::kCapacity; ++call) {
    for (Rank* rank : {&zero_, &one_}) record(rank->recorder, allReduce(8));
  }
  exchange();
  EXPECT_TRUE(found().text.ends_with(
      "differ somewhere before collective 2 (AllReduce, count 8, float32, sum), further back than their records go."))
      << found().text;
}

TEST_F(CallCheckerTest, RefusesARecordOfACallThatCannotExist) {
  RecordedCall call{.number = 1, .root = 2, .collective = Collective::send};
  EXPECT_THROW(validate(RecordedCalls{call}, 2), Error);
  call.root = 1;
  EXPECT_NO_THROW(validate(RecordedCalls{call}, 2));
  call.type = ncclNumTypes;
  EXPECT_THROW(validate(RecordedCalls{call}, 2), Error);
  EXPECT_THROW(zero_.checker.onMessage(1, "not CBOR"), Error);
}

}  // namespace
}  // namespace tutti::health_test
