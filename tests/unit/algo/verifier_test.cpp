// The verifier accepts algorithms that are not built in, and rejects broken ones with the reason.
#include "algo/verify/verifier.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "algo/analysis.h"
#include "algo/registry.h"

namespace tutti {
namespace {

RankSchedules builtIn(const char* algorithm, Collective collective, int ranks) {
  return jobScheduleOf(*algorithmNamed(algorithm), ChannelGraphs(evenNodes(ranks, ranks)), collective).variants[0];
}

std::vector<Step>& stepsOf(RankSchedules& schedules, int rank) { return schedules[rank].lanes[0].steps; }

JobSchedule jobOf(const RankSchedules& schedules, Collective collective = Collective::allReduce) {
  return {"Test", collective, 0, {schedules}};
}

void expectError(const RankSchedules& schedules, const std::string& words,
                 Collective collective = Collective::allReduce) {
  const std::string reason = verify(jobOf(schedules, collective)).reason;
  EXPECT_NE(reason.find(words), std::string::npos) << reason;
}

// Each rank sends every other its chunk, sums its own, and sends the sum to all.
Schedule allPairs(int ranks, int rank) {
  std::vector<Place> others;
  Lane lane;
  for (int other = 0; other < ranks; ++other) {
    if (other != rank) lane.step(other).from(input).to(others.emplace_back(peer(other)));
  }
  lane.step(rank).from(input, others).complete().to(output, others);
  for (const Place& other : others) lane.step(other.index).from(other).to(output);
  return {{.chunks = ranks}, {lane}};
}

// Partners swap half of what they still hold, and then undo that in reverse.
Schedule halvingDoubling(int ranks, int rank) {
  Lane lane;
  for (int half = ranks / 2; half >= 1; half /= 2) {
    const Place own = half == ranks / 2 ? input : output;
    for (int index = 0; index < half; ++index) {
      lane.step((rank ^ half) / half * half + index).from(own).to(peer(rank ^ half));
      lane.step(rank / half * half + index).from(own, peer(rank ^ half)).to(output).completesReduction = half == 1;
    }
  }
  for (int half = 1; half < ranks; half *= 2) {
    for (int index = 0; index < half; ++index) {
      lane.step(rank / half * half + index).from(output).to(peer(rank ^ half));
      lane.step((rank ^ half) / half * half + index).from(peer(rank ^ half)).to(output);
    }
  }
  return {{.chunks = ranks}, {lane}};
}

TEST(Verifier, TheFormatCanSayAllPairsAndHalvingDoubling) {
  for (const auto algorithm : {allPairs, halvingDoubling}) {
    for (const int ranks : {2, 4, 16}) {
      RankSchedules schedules(ranks);
      for (int rank = 0; rank < ranks; ++rank) schedules[rank] = algorithm(ranks, rank);
      EXPECT_EQ(verify(jobOf(schedules)).reason, "") << ranks;
    }
  }
}

// Each way to break one step by leaving something out or shifting it.
std::vector<RankSchedules> mutationsOf(const RankSchedules& right, int rank, int index) {
  std::vector<RankSchedules> broken(4, right);
  stepsOf(broken[0], rank).erase(stepsOf(broken[0], rank).begin() + index);
  stepsOf(broken[1], rank)[index].sources.pop_back();
  stepsOf(broken[2], rank)[index].destinations.pop_back();
  --stepsOf(broken[3], rank)[index].chunks.count;
  return broken;
}

TEST(Verifier, RejectsTheLossOfAnyStepOperandOrChunk) {
  using enum Collective;
  for (const auto& [algorithm, collective] : {std::pair{"Ring", allReduce},
                                              {"Tree", allReduce},
                                              {"HalvingDoubling", reduceScatter},
                                              {"Bruck", allToAll},
                                              {"PAT", reduceScatter}}) {
    const RankSchedules right = builtIn(algorithm, collective, 5);
    for (int rank = 0; rank < 5; ++rank) {
      for (int index = 0; index < std::ssize(right[rank].lanes[0].steps); ++index) {
        for (const RankSchedules& broken : mutationsOf(right, rank, index))
          EXPECT_EQ(verify(jobOf(broken, collective)).outcome, Verification::Outcome::wrong)
              << algorithm << " " << rank << " " << index;
      }
    }
  }
}

TEST(Verifier, NamesAMissingContribution) {
  auto schedules = builtIn("Ring", Collective::reduce, 3);
  stepsOf(schedules, 2)[0].sources = {peer(1)};
  expectError(schedules, "holds rank 0 chunk 0 + rank 1 chunk 0, not", Collective::reduce);
}

TEST(Verifier, RejectsAContributionAddedTwice) {
  Lane twice;
  twice.step(0).from(input).to(output);
  twice.step(0).from(input, output).complete().to(output);
  expectError({{{}, {twice}}}, "holds rank 0 chunk 0 + rank 0 chunk 0");
}

TEST(Verifier, RejectsABlockInTheWrongPlace) {
  auto schedules = builtIn("Ring", Collective::allGather, 3);
  std::swap(stepsOf(schedules, 0)[1].chunks, stepsOf(schedules, 0)[2].chunks);
  expectError(schedules, "Output chunk 1 of rank 0 holds rank 2", Collective::allGather);
}

TEST(Verifier, RejectsEndsThatDisagreeOnTheChunk) {
  auto schedules = builtIn("Ring", Collective::allReduce, 3);
  stepsOf(schedules, 0)[0].chunks.first = 0;
  expectError(schedules, "which sent chunk 0");
}

TEST(Verifier, RejectsAReductionCompletedNeverOrTooSoon) {
  auto schedules = builtIn("Ring", Collective::allReduce, 3);
  stepsOf(schedules, 1)[2].completesReduction = false;
  expectError(schedules, "No step completes");
  stepsOf(schedules, 1)[1].complete();
  expectError(schedules, "already completed");
}

TEST(Verifier, FindsTheDeadlockOfRanksThatBothReceiveFirst) {
  auto schedules = builtIn("Ring", Collective::allGather, 2);
  for (const int rank : {0, 1}) std::swap(stepsOf(schedules, rank)[0], stepsOf(schedules, rank)[1]);
  expectError(schedules, "Deadlock. Rank 0 lane 0 step 0 waits for data from rank 1.", Collective::allGather);
}

TEST(Verifier, FindsADeadlockThatOnlyBoundedFifosHave) {
  RankSchedules schedules;
  for (const int rank : {0, 1}) {
    Lane lane;
    for (int chunk = 0; chunk < 3; ++chunk) lane.step(chunk).from(input).to(peer(1 - rank));
    for (int chunk = 0; chunk < 3; ++chunk) lane.step(chunk).from(input, peer(1 - rank)).complete().to(output);
    schedules.push_back({{.chunks = 3}, {lane}});
  }
  EXPECT_EQ(verify(jobOf(schedules), {}, 3).reason, "");
  expectError(schedules, "step 2 waits for room at rank 1");
}

TEST(Verifier, RejectsWhatIsRightOnlyOutOfPlace) {
  RankSchedules schedules(2, {{}, {Lane()}});
  schedules[0].lanes[0].step(0).from(input, peer(1)).complete().to(output);
  schedules[0].lanes[0].step(0).from(input).to(peer(1));
  schedules[1].lanes[0].step(0).from(input).to(peer(0));
  schedules[1].lanes[0].step(0).from(input, peer(0)).complete().to(output);
  expectError(schedules, "In place: Rank 0 lane 0 step 1 reads input that was overwritten");
}

TEST(Verifier, RejectsLanesThatRace) {
  RankSchedules schedules(2, {{}, {Lane(), Lane()}});
  for (const int rank : {0, 1}) {
    schedules[rank].lanes[0].step(0).from(input).to(peer(1 - rank));
    schedules[rank].lanes[1].step(0).from(input, peer(1 - rank)).complete().to(output);
  }
  expectError(schedules, "races with lane 0");
}

TEST(Verifier, RejectsMalformedSchedules) {
  const auto right = builtIn("Tree", Collective::allReduce, 2);
  std::vector<RankSchedules> broken(4, right);
  stepsOf(broken[0], 1)[0].chunks.first = 1;
  expectError(broken[0], "does not exist");
  stepsOf(broken[1], 1)[0].to(peer(2));
  expectError(broken[1], "not a peer");
  broken[2][1].lanes[1].step(0).from(input).to(peer(0));
  expectError(broken[2], "share the FIFO to rank 0");
  broken[3][1].lanes[0].step(0).from(input).to(peer(0));
  expectError(broken[3], "Rank 0 never reads a message from rank 1");
}

TEST(Verifier, NamesOnlyTheCycleOfADeadlockAmongManyRanks) {
  RankSchedules schedules = builtIn("HalvingDoubling", Collective::allReduce, 128);
  for (const int rank : {40, 41}) std::swap(stepsOf(schedules, rank)[0], stepsOf(schedules, rank)[1]);
  EXPECT_EQ(verify(jobOf(schedules)).reason,
            "Deadlock. Rank 40 lane 0 step 0 waits for data from rank 41. Rank 41 lane 0 step 0 waits for data from "
            "rank 40. 126 more lanes are held up.");
}

TEST(Verifier, GivesALongCycleByItsEnds) {
  RankSchedules schedules = builtIn("Ring", Collective::allGather, 128);
  for (int rank = 0; rank < 128; ++rank) std::swap(stepsOf(schedules, rank)[0], stepsOf(schedules, rank)[1]);
  EXPECT_EQ(verify(jobOf(schedules, Collective::allGather)).reason,
            "Deadlock. Rank 0 lane 0 step 0 waits for data from rank 127. Rank 127 lane 0 step 0 waits for data from "
            "rank 126. The cycle goes on through 125 more lanes. Rank 1 lane 0 step 0 waits for data from rank 0.");
}

TEST(Verifier, NamesTheStepThatWaitsForAMessageThatIsNeverSent) {
  RankSchedules schedules = builtIn("Ring", Collective::broadcast, 128);
  stepsOf(schedules, 70)[0].destinations = {output};
  expectError(schedules,
              "Deadlock. Rank 71 lane 0 step 0 waits for data from rank 70, which sends it nothing more. 56 more",
              Collective::broadcast);
}

TEST(Verifier, RejectsEndsThatDisagreeOnTheLengthOfAMessage) {
  RankSchedules schedules = builtIn("Bruck", Collective::allGather, 4);
  stepsOf(schedules, 2).back().chunks.count = 1;
  expectError(schedules, "Rank 2 lane 0 step 3 expects a message of 1 chunks from rank 0, which sent 2",
              Collective::allGather);
}

// One rank, which copies its two chunks to the output by way of scratch.
RankSchedules throughScratch(ChunkRange written, ChunkRange read) {
  Lane lane;
  lane.step({0, 2}).from(input).to(scratch.at(written));
  lane.step({0, 2}).from(scratch.at(read)).complete().to(output);
  return {{{.chunks = 2, .scratchChunks = 3}, {lane}}};
}

TEST(Verifier, FollowsChunksThroughScratch) {
  EXPECT_EQ(verify(jobOf(throughScratch({2, 2, -1}, {2, 2, -1}))).reason, "");
  expectError(throughScratch({0, 2}, {1, 2, -1}), "handles chunk 0, but reads a place that holds chunk 1");
  expectError(throughScratch({0, 2}, {2, 2}), "reads scratch that nothing has written");
  expectError(throughScratch({0, 2, 0}, {0, 2}), "step 0 writes a chunk of memory that it also uses for another");
  expectError(throughScratch({3, 2}, {0, 2}), "names scratch chunk 3, which does not exist");
  expectError(throughScratch({0, 1}, {0, 2}), "handles 2 chunks, but one of its buffers gives 1");
}

TEST(Verifier, RejectsAChunkInThePlaceOfOneThatMayBeShorter) {
  Lane lane;
  lane.step({0, 2}).from(input).complete().to(output.at({1, 2}));
  expectError({{{.chunks = 2}, {lane}}}, "puts a chunk in another's place");
}

TEST(Verifier, AcceptsAHandOverBetweenLanesButNotMemoryThatTheyShare) {
  RankSchedules schedules = {{{.scratchChunks = 1}, {Lane(), Lane()}}};
  schedules[0].lanes[0].step(0).from(input).to(otherLane(1), scratch);
  schedules[0].lanes[1].step(0).from(otherLane(0)).complete().to(output);
  EXPECT_EQ(verify(jobOf(schedules)).reason, "");
  schedules[0].lanes[1].steps[0].to(scratch);
  EXPECT_EQ(verify(jobOf(schedules)).outcome, Verification::Outcome::beyondLimits);
  expectError(schedules, "Rank 0 lane 1 step 0 uses memory that lane 0 step 0 writes");
  schedules[0].lanes[1].steps[0].sources = {otherLane(1)};
  expectError(schedules, "names lane 1, which is not another of its rank's lanes");
}

TEST(Verifier, NoticesRanksThatAddInDifferentOrders) {
  RankSchedules schedules = builtIn("OneShot", Collective::allReduce, 3);
  std::swap(stepsOf(schedules, 2)[1].sources[0], stepsOf(schedules, 2)[1].sources[2]);
  const Verification found = verify(jobOf(schedules));
  EXPECT_EQ(found.reason, "");
  EXPECT_FALSE(found.ranksAgreeOnBits);
}

TEST(AllPairs, IsRecognisedInAnyOrderOfPeersAndSourcesButNotWithARelay) {
  RankSchedules schedules = builtIn("TwoShot", Collective::allReduce, 20);
  for (int rank = 0; rank < 20; ++rank) {
    std::vector<Step>& steps = stepsOf(schedules, rank);
    std::reverse(steps.begin(), steps.begin() + 19);
    std::ranges::reverse(steps[19].destinations);
    std::reverse(steps.begin() + 20, steps.end());
  }
  EXPECT_EQ(loweringOf(jobOf(schedules)), Lowering::allPairs);
  EXPECT_EQ(verify(jobOf(schedules)).reason, "");
  EXPECT_TRUE(addsInRankOrder(jobOf(schedules)));
  std::swap(stepsOf(schedules, 7)[19].sources[0], stepsOf(schedules, 7)[19].sources[7]);
  EXPECT_EQ(loweringOf(jobOf(schedules)), Lowering::allPairs);
  EXPECT_FALSE(addsInRankOrder(jobOf(schedules)));
  const AllPairsShape shape = matchAllPairs(schedules[7], Collective::allReduce, 20, 7, 0).value_or(AllPairsShape());
  EXPECT_EQ(std::tuple(shape.sourcePlaces.at(0), shape.sourcePlaces.at(1), shape.sourcePlaces.at(7)),
            std::tuple(7, 1, 0));
  stepsOf(schedules, 7).back().to(peer(3));
  EXPECT_EQ(loweringOf(jobOf(schedules)), Lowering::none);
}

}  // namespace
}  // namespace tutti
