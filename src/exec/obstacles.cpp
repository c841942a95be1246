#include "exec/obstacles.h"

#include <algorithm>
#include <map>
#include <set>

#include "algo/symbolic_run.h"
#include "exec/work.h"

namespace tutti {
namespace {

void checkSizes(const Schedule& schedule, int rank) {
  if (schedule.lanes.size() > kMaxLanes)
    throw VerifyError("It has {} lanes, and an executor runs at most {}.", schedule.lanes.size(), kMaxLanes);
  for (int lane = 0; lane < std::ssize(schedule.lanes); ++lane) {
    std::set<std::pair<int, bool>> links;
    for (size_t index = 0; const Step& step : schedule.lanes[lane].steps) {
      const std::string where = nameStep(rank, lane, index++);
      if (const size_t operands = step.sources.size() + step.destinations.size(); operands > kMaxOperands) {
        throw VerifyError("{} has {} sources and destinations, and a step may have {}. Split it.", where, operands,
                          kMaxOperands);
      }
      for (const bool sends : {false, true}) {
        for (const Place& place : sends ? step.destinations : step.sources) {
          if (place.isPeer()) links.emplace(place.rank, sends);
        }
      }
      if (links.size() > kMaxPorts) {
        throw VerifyError(
            "{} brings its lane to {} links, counting each direction, and a lane may have {}. Use more lanes.", where,
            links.size(), kMaxPorts);
      }
    }
  }
}

struct Use {
  int lane;
  size_t step;
  int chunk;

  // A byte then falls to the same thread in both, and neither is skipped without the other.
  bool isInOrderWith(const Use& other) const { return lane == other.lane && chunk == other.chunk; }
};

// One chunk of memory, in place.
struct Cell {
  std::vector<Use> inputReads;
  std::vector<Use> outputReads;
  std::vector<Use> writes;
};

std::map<int, Cell> cellsOf(const JobSchedule& job, int rank) {
  const CollectiveInfo& about = info(job.collective);
  std::map<int, Cell> cells;
  const Schedule& schedule = job.ranks[rank];
  for (int lane = 0; lane < std::ssize(schedule.lanes); ++lane) {
    for (size_t index = 0; const Step& step : schedule.lanes[lane].steps) {
      const Use use{lane, index++, step.chunk};
      const auto cell = [&](const BufferShape& buffer) -> Cell& {
        return cells[about.chunksAreBlocks() && buffer.extent == Extent::oneBlock ? rank : step.chunk];
      };
      const bool mayOverlay = job.collective != Collective::allToAll;
      if (mayOverlay && std::ranges::count(step.sources, input) != 0) cell(about.input).inputReads.push_back(use);
      if (std::ranges::count(step.sources, output) != 0) cell(about.output).outputReads.push_back(use);
      if (std::ranges::count(step.destinations, output) != 0) cell(about.output).writes.push_back(use);
    }
  }
  return cells;
}

void checkOrder(Cell cell, int rank) {
  if (cell.writes.empty()) return;
  // The only write is of the result, which contains this input. So the data itself orders it after the only read.
  if (cell.writes.size() == 1 && cell.inputReads.size() == 1) cell.inputReads.clear();
  const Use& write = cell.writes[0];
  for (const std::vector<Use>* uses : {&cell.writes, &cell.outputReads, &cell.inputReads}) {
    for (const Use& use : *uses) {
      if (use.isInOrderWith(write)) continue;
      throw VerifyError(
          "{}{} uses memory that lane {} step {} writes, and an executor keeps two such steps in order only if "
          "they have the same lane and the same chunk.",
          uses == &cell.inputReads ? "In place: " : "", nameStep(rank, use.lane, use.step), write.lane, write.step);
    }
  }
}

}  // namespace

std::optional<std::string> findObstacle(const JobSchedule& schedule) {
  try {
    for (int rank = 0; rank < schedule.size(); ++rank) {
      checkSizes(schedule.ranks[rank], rank);
      for (auto& [chunk, cell] : cellsOf(schedule, rank)) checkOrder(std::move(cell), rank);
    }
    return std::nullopt;
  } catch (const VerifyError& obstacle) {
    return obstacle.what();
  }
}

}  // namespace tutti
