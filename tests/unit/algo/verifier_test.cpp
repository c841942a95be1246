// The verifier accepts algorithms that are not built in, and rejects broken ones with the reason.
#include "algo/verifier.h"

#include <gtest/gtest.h>

#include "algo/registry.h"

namespace tutti {
namespace {

std::vector<Schedule> builtIn(Algorithm algorithm, Collective collective, int ranks) {
  const ChannelGraphs layout(evenNodes(ranks, ranks));
  std::vector<Schedule> schedules(ranks);
  for (int rank = 0; rank < ranks; ++rank) schedules[rank] = layout.schedule(algorithm, collective, 0, rank, 0);
  return schedules;
}

std::vector<Step>& stepsOf(std::vector<Schedule>& schedules, int rank) { return schedules[rank].lanes[0].steps; }

void expectError(const std::vector<Schedule>& schedules, const std::string& words,
                 Collective collective = Collective::allReduce) {
  const std::string flaw = findError(collective, 0, schedules).value_or("none");
  EXPECT_NE(flaw.find(words), std::string::npos) << flaw;
}

// Each rank sends every other its chunk, sums its own, and sends the sum to all.
Schedule allPairs(int ranks, int rank) {
  std::vector<Place> others;
  Lane lane;
  for (int other = 0; other < ranks; ++other) {
    if (other != rank) lane.step(other).from(input).to(others.emplace_back(peer(other)));
  }
  lane.step(rank).from(input, others).complete().to(output, others);
  for (const Place& other : others) lane.step(other.rank).from(other).to(output);
  return {ranks, {lane}};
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
  return {ranks, {lane}};
}

TEST(Verifier, TheFormatCanSayAllPairsAndHalvingDoubling) {
  for (const auto algorithm : {allPairs, halvingDoubling}) {
    for (const int ranks : {2, 4, 16}) {
      std::vector<Schedule> schedules(ranks);
      for (int rank = 0; rank < ranks; ++rank) schedules[rank] = algorithm(ranks, rank);
      EXPECT_EQ(findError(Collective::allReduce, 0, schedules).value_or(""), "") << ranks;
    }
  }
}

TEST(Verifier, RejectsTheLossOfAnyStepOrOperand) {
  for (const Algorithm algorithm : {Algorithm::ring, Algorithm::tree}) {
    const std::vector<Schedule> right = builtIn(algorithm, Collective::allReduce, 5);
    for (int rank = 0; rank < 5; ++rank) {
      for (size_t index = 0; index < right[rank].lanes[0].steps.size(); ++index) {
        std::vector<std::vector<Schedule>> broken(3, right);
        stepsOf(broken[0], rank).erase(stepsOf(broken[0], rank).begin() + static_cast<int>(index));
        stepsOf(broken[1], rank)[index].sources.pop_back();
        stepsOf(broken[2], rank)[index].destinations.pop_back();
        for (const auto& schedules : broken)
          EXPECT_TRUE(findError(Collective::allReduce, 0, schedules)) << rank << " " << index;
      }
    }
  }
}

TEST(Verifier, NamesAMissingContribution) {
  auto schedules = builtIn(Algorithm::ring, Collective::reduce, 3);
  stepsOf(schedules, 2)[0].sources = {peer(1)};
  expectError(schedules, "holds rank 0 chunk 0 + rank 1 chunk 0, not", Collective::reduce);
}

TEST(Verifier, RejectsAContributionAddedTwice) {
  Lane twice;
  twice.step(0).from(input).to(output);
  twice.step(0).from(input, output).complete().to(output);
  expectError({{1, {twice}}}, "holds rank 0 chunk 0 + rank 0 chunk 0");
}

TEST(Verifier, RejectsABlockInTheWrongPlace) {
  auto schedules = builtIn(Algorithm::ring, Collective::allGather, 3);
  std::swap(stepsOf(schedules, 0)[1].chunk, stepsOf(schedules, 0)[2].chunk);
  expectError(schedules, "Output chunk 1 of rank 0 holds rank 2", Collective::allGather);
}

TEST(Verifier, RejectsEndsThatDisagreeOnTheChunk) {
  auto schedules = builtIn(Algorithm::ring, Collective::allReduce, 3);
  stepsOf(schedules, 0)[0].chunk = 0;
  expectError(schedules, "which sent chunk 0");
}

TEST(Verifier, RejectsAReductionCompletedNeverOrTooSoon) {
  auto schedules = builtIn(Algorithm::ring, Collective::allReduce, 3);
  stepsOf(schedules, 1)[2].completesReduction = false;
  expectError(schedules, "No step completes");
  stepsOf(schedules, 1)[1].complete();
  expectError(schedules, "already completed");
}

TEST(Verifier, FindsTheDeadlockOfRanksThatBothReceiveFirst) {
  auto schedules = builtIn(Algorithm::ring, Collective::allGather, 2);
  for (const int rank : {0, 1}) std::swap(stepsOf(schedules, rank)[0], stepsOf(schedules, rank)[1]);
  expectError(schedules, "Deadlock. Rank 0 lane 0 step 0 waits for data from rank 1.", Collective::allGather);
}

TEST(Verifier, FindsADeadlockThatOnlyBoundedFifosHave) {
  std::vector<Schedule> schedules;
  for (const int rank : {0, 1}) {
    Lane lane;
    for (int chunk = 0; chunk < 3; ++chunk) lane.step(chunk).from(input).to(peer(1 - rank));
    for (int chunk = 0; chunk < 3; ++chunk) lane.step(chunk).from(input, peer(1 - rank)).complete().to(output);
    schedules.push_back({3, {lane}});
  }
  EXPECT_FALSE(findError(Collective::allReduce, 0, schedules, 3));
  expectError(schedules, "step 2 waits for room at rank 1");
}

TEST(Verifier, RejectsWhatIsRightOnlyOutOfPlace) {
  std::vector<Schedule> schedules(2, {1, {Lane()}});
  schedules[0].lanes[0].step(0).from(input, peer(1)).complete().to(output);
  schedules[0].lanes[0].step(0).from(input).to(peer(1));
  schedules[1].lanes[0].step(0).from(input).to(peer(0));
  schedules[1].lanes[0].step(0).from(input, peer(0)).complete().to(output);
  expectError(schedules, "In place: Rank 0 lane 0 step 1 reads input that was overwritten");
}

TEST(Verifier, RejectsLanesThatRace) {
  std::vector<Schedule> schedules(2, {1, {Lane(), Lane()}});
  for (const int rank : {0, 1}) {
    schedules[rank].lanes[0].step(0).from(input).to(peer(1 - rank));
    schedules[rank].lanes[1].step(0).from(input, peer(1 - rank)).complete().to(output);
  }
  expectError(schedules, "races with lane 0");
}

TEST(Verifier, RejectsMalformedSchedules) {
  const auto right = builtIn(Algorithm::tree, Collective::allReduce, 2);
  std::vector<std::vector<Schedule>> broken(4, right);
  stepsOf(broken[0], 1)[0].chunk = 1;
  expectError(broken[0], "does not exist");
  stepsOf(broken[1], 1)[0].to(peer(2));
  expectError(broken[1], "not a peer");
  broken[2][1].lanes[1].step(0).from(input).to(peer(0));
  expectError(broken[2], "share the FIFO to rank 0");
  broken[3][1].lanes[0].step(0).from(input).to(peer(0));
  expectError(broken[3], "Rank 0 never reads a message from rank 1");
}

}  // namespace
}  // namespace tutti
