#include "algo/verify/limits.h"

#include <set>
#include <tuple>

#include "algo/verify/verify_error.h"

namespace tutti {
namespace {

// The steps that use one chunk of memory, in place.
struct CellUses {
  std::vector<StepId> inputReads;
  std::vector<StepId> otherReads;
  std::vector<StepId> writes;

  void add(StepId step, const Place& buffer, bool isDestination) {
    std::vector<StepId>& reads = buffer.kind == Place::Kind::input ? inputReads : otherReads;
    (isDestination ? writes : reads).push_back(step);
  }
};

void checkOneLane(const CellUses& cell) {
  if (cell.writes.empty()) return;
  const StepId write = cell.writes[0];
  // If the only write is of the result, which contains this input, the data itself orders it after the only read.
  const bool isOrderedByData = cell.writes.size() == 1 && cell.inputReads.size() == 1;
  for (const std::vector<StepId>* uses : {&cell.writes, &cell.otherReads, &cell.inputReads}) {
    const bool isInput = uses == &cell.inputReads;
    for (const StepId use : *uses) {
      if (use.lane == write.lane || (isInput && isOrderedByData)) continue;
      throw VerifyError(
          "{}{} uses memory that lane {} step {} writes, and an executor keeps only the steps of one lane in order. "
          "Hand the data over from lane to lane.",
          isInput ? "In place: " : "", nameOf(use), write.lane, write.step);
    }
  }
}

}  // namespace

void checkSizes(const Schedule& schedule, int rank) {
  const auto lanes = static_cast<int>(schedule.lanes.size());
  if (lanes > kMaxLanes) throw VerifyError("It has {} lanes, and an executor runs at most {}.", lanes, kMaxLanes);
  for (int lane = 0; lane < lanes; ++lane) {
    std::set<std::tuple<Place::Kind, int, bool>> ports;
    for (StepId id{rank, lane, 0}; const Step& step : schedule.lanes[lane].steps) {
      if (const size_t operands = step.sources.size() + step.destinations.size(); operands > kMaxOperands) {
        throw VerifyError("{} has {} sources and destinations, and a step may have {}. Split it.", nameOf(id), operands,
                          kMaxOperands);
      }
      step.forEachOperand([&](const Place& place, bool sends) {
        if (place.isFifo()) ports.emplace(place.kind, place.index, sends);
      });
      if (std::ssize(ports) > portsPerLane(lanes)) {
        throw VerifyError("{} brings its lane to {} links, counting each direction, and a lane may have {}.",
                          nameOf(id), ports.size(), portsPerLane(lanes));
      }
      ++id.step;
    }
  }
}

void checkLanesShareNoMemory(const Schedule& schedule, Collective collective, int rank, int root) {
  if (schedule.lanes.size() == 1) return;
  const MemoryCells layout(collective, schedule.form, rank, root, info(collective).hasInPlaceForm());
  std::vector<CellUses> cells(layout.size());
  for (int lane = 0; lane < std::ssize(schedule.lanes); ++lane) {
    for (StepId id{rank, lane, 0}; const Step& step : schedule.lanes[lane].steps) {
      step.forEachOperand([&](const Place& place, bool isDestination) {
        for (int index = 0; !place.isFifo() && index < step.chunks.count; ++index)
          cells[layout.cell(step, place, index)].add(id, place, isDestination);
      });
      ++id.step;
    }
  }
  for (const CellUses& cell : cells) checkOneLane(cell);
}

}  // namespace tutti
