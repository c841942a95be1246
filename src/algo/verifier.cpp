#include "algo/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace tutti {
namespace {

void checkStep(const Step& step, const Schedule& schedule, int ranks, int rank, const std::string& where) {
  if (step.chunk < 0 || step.chunk >= schedule.chunks)
    throw VerifyError("{} names chunk {}, which does not exist.", where, step.chunk);
  if (step.sources.empty() || step.destinations.empty())
    throw VerifyError("{} needs a source and a destination.", where);
  if (std::ranges::count(step.destinations, input) != 0) throw VerifyError("{} writes to the input.", where);
  for (const std::vector<Place>* places : {&step.sources, &step.destinations}) {
    for (const Place& place : *places) {
      if (std::ranges::count(*places, place) != 1) throw VerifyError("{} lists a place twice.", where);
      if (place.isPeer() && (place.rank < 0 || place.rank >= ranks || place.rank == rank)) {
        throw VerifyError("{} names rank {}, which is not a peer.", where, place.rank);
      }
    }
  }
}

// What can be seen in one rank's schedule without running it.
void checkForm(const Schedule& schedule, int ranks, int rank) {
  std::map<std::pair<int, bool>, int> laneOfFifo;
  for (int lane = 0; lane < std::ssize(schedule.lanes); ++lane) {
    const std::vector<Step>& steps = schedule.lanes[lane].steps;
    for (size_t index = 0; index < steps.size(); ++index) {
      checkStep(steps[index], schedule, ranks, rank, nameStep(rank, lane, index));
      for (const bool sends : {false, true}) {
        for (const Place& place : sends ? steps[index].destinations : steps[index].sources) {
          if (place.isPeer() && laneOfFifo.try_emplace({place.rank, sends}, lane).first->second != lane) {
            throw VerifyError("Two lanes of rank {} share the FIFO {} rank {}.", rank, sends ? "to" : "from",
                              place.rank);
          }
        }
      }
    }
  }
}

// The definition of each collective: the input chunks that make up chunk `chunk` of a rank's output.
Sum expectedSum(Collective collective, int ranks, int root, int rank, int chunk) {
  Sum sum;
  switch (collective) {
    case Collective::broadcast: return {{root, chunk}};
    case Collective::allGather:
    case Collective::gather: return {{chunk, 0}};
    case Collective::scatter: return {{root, rank}};
    case Collective::allToAll: return {{chunk, rank}};
    default:
      for (int from = 0; from < ranks; ++from)
        sum.push_back({from, collective == Collective::reduceScatter ? rank : chunk});
      return sum;
  }
}

std::string describe(const Sum& sum) {
  std::vector<std::string> terms;
  for (const auto& [rank, chunk] : sum) terms.push_back(fmt::format("rank {} chunk {}", rank, chunk));
  return terms.empty() ? "nothing" : fmt::format("{}", fmt::join(terms, " + "));
}

void checkOutputs(Collective collective, int ranks, int root, const SymbolicResult& outputs) {
  for (int rank = 0; rank < ranks; ++rank) {
    for (int chunk = 0; chunk < std::ssize(outputs[rank]); ++chunk) {
      const SymbolicValue& value = outputs[rank][chunk];
      const Sum expected = expectedSum(collective, ranks, root, rank, chunk);
      if (value.sum != expected) {
        throw VerifyError("Output chunk {} of rank {} holds {}, not {}.", chunk, rank, describe(value.sum),
                          describe(expected));
      }
      if (info(collective).reduces && !value.completed) {
        throw VerifyError("No step completes the reduction in output chunk {} of rank {}.", chunk, rank);
      }
    }
  }
}

}  // namespace

std::optional<std::string> findError(Collective collective, int root, const std::vector<Schedule>& schedules,
                                     int fifoCapacity, const StepObserver& observer) {
  const int ranks = static_cast<int>(schedules.size());
  bool inPlace = false;
  try {
    if (ranks == 0) throw VerifyError("There are no ranks.");
    const int chunks = info(collective).chunksAreBlocks() ? ranks : std::max(schedules[0].chunks, 1);
    for (int rank = 0; rank < ranks; ++rank) {
      if (schedules[rank].chunks != chunks)
        throw VerifyError("Rank {} has {} chunks, not {}.", rank, schedules[rank].chunks, chunks);
      if (schedules[rank].lanes.size() != schedules[0].lanes.size())
        throw VerifyError("Ranks 0 and {} differ in lanes.", rank);
      checkForm(schedules[rank], ranks, rank);
    }
    checkOutputs(collective, ranks, root,
                 runSymbolically(collective, root, schedules, fifoCapacity, inPlace, observer));
    if (collective == Collective::allToAll) return std::nullopt;  // It has no in-place form.
    inPlace = true;
    checkOutputs(collective, ranks, root, runSymbolically(collective, root, schedules, fifoCapacity, inPlace));
    return std::nullopt;
  } catch (const VerifyError& flaw) {
    return fmt::format("{}{}", inPlace ? "In place: " : "", flaw.what());
  }
}

}  // namespace tutti
