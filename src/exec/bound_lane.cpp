#include "exec/bound_lane.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace tutti {
namespace {

// How one cell of memory has been used since the last barrier.
struct CellHistory {
  int barrier = -1;  // The step of that barrier. If there has been another since, the rest is out of date.
  int chunk = 0;
  bool hasOtherChunks = false;
  bool isWritten = false;
};

// Calls visit(cell, chunk, writes) for each access of a step to a buffer.
template <class Visit>
void forEachAccess(const BoundStep& step, const MemoryCells& cells, Visit visit) {
  for (const bool writes : {false, true}) {
    for (const BoundOperand& operand : writes ? step.destinations : step.sources) {
      for (int index = 0; !operand.isPort() && index < step.chunks.range.count; ++index)
        visit(cells.cell(operand.kind, operand.range.at(index)), step.chunks.at(index), writes);
    }
  }
}

template <class Test>
bool hasOperand(const BoundStep& step, Test test) {
  return std::ranges::any_of(step.sources, test) || std::ranges::any_of(step.destinations, test);
}

bool isScratch(const BoundOperand& operand) { return operand.kind == Place::Kind::scratch; }

}  // namespace

BoundLane::BoundLane(const Lane& lane, const ScheduleForm& form, const MemoryCells& cells) {
  std::map<std::tuple<Place::Kind, int, bool>, int> portNumbers;
  for (const Step& step : lane.steps) {
    BoundStep& bound = steps.emplace_back(BoundStep{{step.chunks, form.chunks}, form.chunks, step.completesReduction});
    for (int index = 0; index < step.chunks.count; ++index)
      bound.lowestChunk = std::min(bound.lowestChunk, bound.chunks.at(index));
    step.forEachOperand([&](const Place& place, bool sends) {
      BoundOperand& operand = (sends ? bound.destinations : bound.sources).emplace_back(BoundOperand{place.kind});
      if (!place.isFifo()) {
        operand.range = {step.rangeIn(place), cells.chunksIn(place.kind)};
        return;
      }
      const auto [entry, isNew] = portNumbers.try_emplace({place.kind, place.index, sends}, ports.size());
      if (isNew) ports.push_back({place, sends});
      operand.port = entry->second;
    });
  }
}

std::vector<bool> findBarriers(const BoundLane& lane, const MemoryCells& cells) {
  std::vector<bool> barriers;
  std::vector<CellHistory> histories(cells.size());
  int lastBarrier = 0;
  bool hasUsedScratch = false;
  for (const BoundStep& step : lane.steps) {
    // The pass or the call before has used the same scratch.
    bool clashes = hasOperand(step, isScratch) && !std::exchange(hasUsedScratch, true);
    forEachAccess(step, cells, [&](int cell, int chunk, bool writes) {
      const CellHistory& history = histories[cell];
      clashes |= history.barrier == lastBarrier && (writes || history.isWritten) &&
                 (history.hasOtherChunks || history.chunk != chunk);
    });
    if (clashes) lastBarrier = static_cast<int>(barriers.size());
    barriers.push_back(clashes);
    forEachAccess(step, cells, [&](int cell, int chunk, bool writes) {
      CellHistory& history = histories[cell];
      if (history.barrier != lastBarrier) history = {lastBarrier, chunk};
      history.hasOtherChunks |= history.chunk != chunk;
      history.isWritten |= writes;
    });
  }
  return barriers;
}

bool usesOnlyOwnChunks(const BoundLane& lane) {
  return std::ranges::none_of(lane.steps, [](const BoundStep& step) {
    return step.chunks.range.count > 1 || hasOperand(step, [&](const BoundOperand& operand) {
             return isScratch(operand) || (!operand.isPort() && operand.range.range.first != step.chunks.range.first);
           });
  });
}

}  // namespace tutti
