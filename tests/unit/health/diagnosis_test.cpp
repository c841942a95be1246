// The sentences that describe calls, mismatches and stalls.
#include "health/diagnosis.h"

#include <gtest/gtest.h>

#include "fake_job.h"

namespace tutti::health_test {
namespace {

using namespace std::chrono_literals;

// The record of `call` as the first of its track.
RecordedCall recorded(const Call& call) {
  FlightRecorder recorder(8, 7, nullptr);
  record(recorder, call);
  return recorder.recent(1).at(0);
}

RankStatus waitingIn(const Call& call) {
  const RecordedCalls calls = {recorded(call)};
  return {.waited = 61'500ms, .waiting = calls, .latest = calls, .recent = calls};
}

// What rank 0 says of its wait, without the opening "Rank 0 of communicator <id> ".
std::string stallOf(const RankStatuses& statuses) {
  const std::string text = describeStall(FakeJob(static_cast<int>(statuses.size())).plane(0), statuses);
  return text.substr(text.find("has waited"));
}

TEST(Diagnosis, DescribesACallByTheArgumentsThatItHas) {
  EXPECT_EQ(describe(recorded(allReduce(1000, ncclMax))), "collective 1 (AllReduce, count 1000, float32, max)");
  EXPECT_EQ(describe(recorded(rooted(Collective::broadcast, 5, 1))),
            "collective 1 (Broadcast, count 5, float32, root 1)");
  EXPECT_EQ(describe(recorded(rooted(Collective::recv, 5, 2))), "Recv 1 from rank 2 (20 bytes)");
}

TEST(Diagnosis, NamesTheFieldThatDiffersAndTheMinorityFirst) {
  const FakeJob job(4);
  std::map<int, RecordedCall> calls;
  for (int rank = 0; rank < 4; ++rank) calls[rank] = recorded(allReduce(8));
  EXPECT_EQ(describeMismatch(job.plane(0), calls), "");
  calls[2] = recorded(allReduce(8, ncclMin));
  EXPECT_EQ(describeMismatch(job.plane(0), calls),
            "Collective 1 differs in its op: rank 2 on node2 (process 102) called AllReduce with op min; "
            "ranks 0-1, 3 called AllReduce with op sum.");
}

TEST(Diagnosis, TellsRanksThatHaveNotEnteredFromThoseThatDoNotAnswer) {
  EXPECT_EQ(stallOf({waitingIn(allReduce(8)), waitingIn(allReduce(8)), RankStatus(), std::nullopt}),
            "has waited 61 s in collective 1 (AllReduce, count 8, float32, sum). Ranks 0-1 entered it. "
            "Rank 2 on node2 (process 102) did not. "
            "Rank 3 on node3 (process 103) did not answer: stopped, cut off or gone.");
}

TEST(Diagnosis, ExplainsASilentRankByWhatAnotherRankSaw) {
  RankStatus observer = waitingIn(allReduce(8));
  observer.departed = {{2, ExitReason::aborted}};
  const std::string text = stallOf({waitingIn(allReduce(8)), observer, std::nullopt});
  EXPECT_TRUE(text.ends_with("Rank 2 on node2 (process 102) has aborted its communicator.")) << text;
}

TEST(Diagnosis, SuspectsTheDataPathWhenAllHaveEntered) {
  const std::string text = stallOf({waitingIn(allReduce(8)), waitingIn(allReduce(8))});
  EXPECT_TRUE(text.ends_with("So a data link is cut, or a rank is held up by earlier work.")) << text;
}

TEST(Diagnosis, ShowsOnlyTheRanksOfACycleAndNotThoseThatWaitForIt) {
  const auto sendingTo = [](int peer) { return waitingIn(rooted(Collective::send, 8, peer)); };
  const std::string text = stallOf({sendingTo(1), sendingTo(2), sendingTo(1)});
  EXPECT_NE(text.find("Rank 1 on node1 (process 101) has not called the matching Recv."), std::string::npos) << text;
  EXPECT_NE(text.find("in a cycle: 1 -> 2 -> 1."), std::string::npos) << text;
}

TEST(Diagnosis, ListsRanksWithTheSameStatusOnOneLine) {
  const FakeJob job(4);
  const RankStatuses statuses = {RankStatus(), waitingIn(allReduce(8)), waitingIn(allReduce(8)),
                                 RankStatus{.failure = "Out of memory."}};
  EXPECT_EQ(describeStatuses(job.plane(0), statuses),
            "  rank 0 on node0 (process 100): no call yet\n"
            "  rank 3 on node3 (process 103): failed: Out of memory.\n"
            "  ranks 1-2: waiting in collective 1 (AllReduce, count 8, float32, sum)\n");
}

}  // namespace
}  // namespace tutti::health_test
