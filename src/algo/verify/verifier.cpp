#include "algo/verify/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "algo/analysis.h"
#include "algo/verify/limits.h"
#include "algo/verify/verify_error.h"

namespace tutti {
namespace {

// Wrong sums can have hundreds of terms.
constexpr size_t kMostTermsNamed = 8;

void checkRange(const ChunkRange& range, int chunks, const char* noun, StepId id) {
  if (range.first < 0 || range.first >= chunks)
    throw VerifyError("{} names {} {}, which does not exist.", nameOf(id), noun, range.first);
  if (range.count < 1 || range.run < 1) throw VerifyError("{} has an empty range of chunks.", nameOf(id));
}

void checkBuffer(const Place& buffer, const Step& step, const JobSchedule& job, StepId id) {
  const ChunkRange& range = step.rangeIn(buffer);
  if (range.count != step.chunks.count)
    throw VerifyError("{} handles {} chunks, but one of its buffers gives {}.", nameOf(id), step.chunks.count,
                      range.count);
  if (buffer.kind == Place::Kind::scratch) return checkRange(range, job.form().scratchChunks, "scratch chunk", id);
  checkRange(range, job.form().chunks, "chunk", id);
  if (!info(job.collective).chunksAreBlocks() && range != step.chunks) {
    throw VerifyError("{} puts a chunk in another's place, but the chunks of {} differ in length. Use scratch.",
                      nameOf(id), info(job.collective).name);
  }
}

void checkStep(const Step& step, const JobSchedule& job, StepId id) {
  checkRange(step.chunks, job.form().chunks, "chunk", id);
  if (step.sources.empty() || step.destinations.empty())
    throw VerifyError("{} needs a source and a destination.", nameOf(id));
  step.forEachOperand([&](const Place& place, bool isDestination) {
    if (isDestination && place.kind == Place::Kind::input) throw VerifyError("{} writes to the input.", nameOf(id));
    if (std::ranges::count(isDestination ? step.destinations : step.sources, place) != 1)
      throw VerifyError("{} lists a place twice.", nameOf(id));
    if (!place.isFifo()) return checkBuffer(place, step, job, id);
    const auto count = place.isPeer() ? job.size() : std::ssize(job.variants[0][0].lanes);
    if (place.index < 0 || place.index >= count || place.index == (place.isPeer() ? id.rank : id.lane)) {
      throw VerifyError("{} names {}, which is not {}.", nameOf(id), nameFifo(place),
                        place.isPeer() ? "a peer" : "another of its rank's lanes");
    }
    if (step.chunks.count > job.form().widestMessage)
      throw VerifyError("{} has a message that is wider than the schedule says any is.", nameOf(id));
  });
}

// What can be seen in one rank's schedule without running it.
void checkForm(const Schedule& schedule, const JobSchedule& job, int rank) {
  const int chunks = info(job.collective).chunksAreBlocks() ? job.size() : std::max(job.form().chunks, 1);
  if (schedule.form.chunks != chunks)
    throw VerifyError("Rank {} has {} chunks, not {}.", rank, schedule.form.chunks, chunks);
  if (schedule.form != job.form() || schedule.lanes.size() != job.variants[0][0].lanes.size())
    throw VerifyError("Ranks 0 and {} differ in lanes, scratch, the widest message or the width of sums.", rank);
  std::map<std::pair<int, bool>, int> laneOfFifo;
  for (int lane = 0; lane < std::ssize(schedule.lanes); ++lane) {
    for (StepId id{rank, lane, 0}; const Step& step : schedule.lanes[lane].steps) {
      checkStep(step, job, id);
      step.forEachOperand([&](const Place& place, bool sends) {
        if (place.isPeer() && laneOfFifo.try_emplace({place.index, sends}, lane).first->second != lane)
          throw VerifyError("Two lanes of rank {} share the FIFO {} rank {}.", rank, sends ? "to" : "from",
                            place.index);
      });
      ++id.step;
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
  for (const auto& [rank, chunk] : std::span(sum).first(std::min(sum.size(), kMostTermsNamed)))
    terms.push_back(fmt::format("rank {} chunk {}", rank, chunk));
  if (sum.size() > terms.size()) terms.push_back(fmt::format("{} more", sum.size() - terms.size()));
  return terms.empty() ? "nothing" : fmt::format("{}", fmt::join(terms, " + "));
}

std::string describeDifference(const Sum& found, const Sum& expected) {
  if (std::max(found.size(), expected.size()) <= kMostTermsNamed)
    return fmt::format("holds {}, not {}", describe(found), describe(expected));
  Sum missing;
  Sum surplus;
  std::ranges::set_difference(expected, found, std::back_inserter(missing));
  std::ranges::set_difference(found, expected, std::back_inserter(surplus));
  return missing.empty() ? "has too much: " + describe(surplus) : "lacks " + describe(missing);
}

void checkOutputs(const JobSchedule& job, const SymbolicResult& outputs) {
  for (int rank = 0; rank < job.size(); ++rank) {
    for (int chunk = 0; chunk < std::ssize(outputs[rank]); ++chunk) {
      const SymbolicValue& value = outputs[rank][chunk];
      const Sum expected = expectedSum(job.collective, job.size(), job.root, rank, chunk);
      if (value.sum != expected)
        throw VerifyError("Output chunk {} of rank {} {}.", chunk, rank, describeDifference(value.sum, expected));
      if (info(job.collective).reduces && !value.completed)
        throw VerifyError("No step completes the reduction in output chunk {} of rank {}.", chunk, rank);
    }
  }
}

bool agreeOnBits(const SymbolicResult& outputs) {
  return std::ranges::all_of(outputs, [&](const std::vector<SymbolicValue>& chunks) {
    return std::ranges::equal(chunks, outputs[0], {}, &SymbolicValue::order, &SymbolicValue::order);
  });
}

}  // namespace

Verification verify(const JobSchedule& job, const StepObserver& observer, int fifoCapacity) {
  Verification result{Verification::Outcome::wrong};
  std::string context;  // Says which of the checks has failed.
  const auto forEachVariant = [&](auto check) {
    for (size_t index = 0; index < job.variants.size(); ++index) {
      context = index == 0 ? "" : fmt::format("Channel {}: ", index);
      check(job.variants[index], index == 0);
    }
  };
  try {
    forEachVariant([&](const RankSchedules& schedules, bool isFirst) {
      for (int rank = 0; rank < job.size(); ++rank) checkForm(schedules[rank], job, rank);
      const SymbolicResult outputs =
          runSymbolically(job.collective, job.root, schedules, fifoCapacity, false, isFirst ? observer : nullptr);
      checkOutputs(job, outputs);
      if (job.collective == Collective::allReduce && !agreeOnBits(outputs)) result.ranksAgreeOnBits = false;
      if (!info(job.collective).hasInPlaceForm()) return;
      context += "In place: ";
      checkOutputs(job, runSymbolically(job.collective, job.root, schedules, fifoCapacity, true));
    });
    result.outcome = Verification::Outcome::beyondLimits;
    const bool isInterpreted = loweringOf(job) == Lowering::none;
    forEachVariant([&](const RankSchedules& schedules, bool /*isFirst*/) {
      for (int rank = 0; rank < job.size(); ++rank) {
        if (isInterpreted) checkSizes(schedules[rank], rank);
        checkLanesShareNoMemory(schedules[rank], job.collective, rank, job.root);
      }
    });
    result.outcome = Verification::Outcome::right;
  } catch (const VerifyError& error) {
    result.reason = context + error.what();
  }
  return result;
}

}  // namespace tutti
