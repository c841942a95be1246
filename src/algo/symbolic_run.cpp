#include "algo/symbolic_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

namespace tutti {
namespace {

// For each lane of the job, how many of its steps are known to have finished. Knowledge travels with messages.
using Clock = std::vector<int>;

struct Message {
  SymbolicValue value;
  int chunk;
  Clock clock;
};

struct Access {
  int runner;
  int step;
  bool writes;
};

// One chunk of memory. In place, a chunk of the input and a chunk of the output are the same cell.
struct Cell {
  SymbolicValue value;
  bool isUntouchedInput = false;
  std::vector<Access> accesses;
};

struct Memory {
  std::deque<Cell> cells;
  std::vector<Cell*> input;
  std::vector<Cell*> output;
};

struct Runner {
  int rank;
  int lane;
  const std::vector<Step>& steps;
  Clock clock;
  int next = 0;

  bool done() const { return next == std::ssize(steps); }
  std::string where() const { return nameStep(rank, lane, next); }
};

class SymbolicRun {
 public:
  SymbolicRun(Collective collective, int root, const std::vector<Schedule>& schedules, int capacity, bool inPlace)
      : about_(info(collective)), capacity_(capacity), memories_(schedules.size()) {
    const size_t lanes = schedules[0].lanes.size();
    for (int rank = 0; rank < std::ssize(schedules); ++rank) {
      layOut(rank, root, schedules[0].chunks, inPlace);
      for (size_t lane = 0; lane < lanes; ++lane) {
        runners_.push_back(
            {rank, static_cast<int>(lane), schedules[rank].lanes[lane].steps, Clock(lanes * schedules.size())});
      }
    }
  }

  SymbolicResult run(const StepObserver& observer) {
    for (bool progressed = true; std::exchange(progressed, false);) {
      for (Runner& runner : runners_) {
        for (; !runner.done() && !blocker(runner); progressed = true) execute(runner, observer);
      }
    }
    checkEnd();
    SymbolicResult result;
    for (const Memory& memory : memories_) {
      result.emplace_back();
      for (const Cell* cell : memory.output) result.back().push_back(cell->value);
    }
    return result;
  }

 private:
  void layOut(int rank, int root, int chunks, bool inPlace) {
    const auto size = [&](const BufferShape& shape) {
      if (!shape.heldBy(rank, root)) return 0;
      return about_.chunksAreBlocks() ? shape.blocks(chunks) : chunks;
    };
    const int inputs = size(about_.input);
    const int outputs = size(about_.output);
    Memory& memory = memories_[rank];
    memory.cells.resize(inputs + outputs);
    // In place, the smaller buffer is this rank's block of the larger.
    const bool overlaid = inPlace && inputs > 0 && outputs > 0;
    const int inputStart = overlaid && inputs < outputs ? rank : 0;
    const int outputStart = !overlaid ? inputs : outputs < inputs ? rank : 0;
    for (int chunk = 0; chunk < outputs; ++chunk) memory.output.push_back(&memory.cells[outputStart + chunk]);
    for (int chunk = 0; chunk < inputs; ++chunk) {
      Cell& cell = memory.cells[inputStart + chunk];
      cell = {.value = {{{rank, chunk}}}, .isUntouchedInput = true};
      memory.input.push_back(&cell);
    }
  }

  std::deque<Message>& fifo(int sender, int receiver) { return fifos_[{sender, receiver}]; }

  // The peer that the runner's next step waits for, and whether it waits for data rather than for room.
  std::optional<std::pair<int, bool>> blocker(const Runner& runner) {
    for (const Place& place : runner.steps[runner.next].sources) {
      if (place.isPeer() && fifo(place.rank, runner.rank).empty()) return {{place.rank, true}};
    }
    for (const Place& place : runner.steps[runner.next].destinations) {
      if (place.isPeer() && std::ssize(fifo(runner.rank, place.rank)) >= capacity_) return {{place.rank, false}};
    }
    return std::nullopt;
  }

  void execute(Runner& runner, const StepObserver& observer) {
    const Step& step = runner.steps[runner.next];
    SymbolicValue result;
    // Peers go first: a step starts only when their data is there, so it knows all that they knew.
    for (const bool peers : {true, false}) {
      for (const Place& place : step.sources) {
        if (place.isPeer() != peers) continue;
        const SymbolicValue value = peers ? receive(runner, place.rank) : read(runner, place);
        if (value.completed && (step.sources.size() > 1 || step.completesReduction)) {
          throw VerifyError("{} adds to or completes a reduction that was already completed.", runner.where());
        }
        const auto middle = result.sum.insert(result.sum.end(), value.sum.begin(), value.sum.end());
        std::inplace_merge(result.sum.begin(), middle, result.sum.end());
        result.completed = value.completed || step.completesReduction;
      }
    }
    // A sum that is added to itself doubles, and a few such steps would fill any memory.
    if (result.sum.size() > 2 * memories_.size()) {
      throw VerifyError("{} makes a sum of {} contributions, which is more than there are ranks.", runner.where(),
                        result.sum.size());
    }
    runner.clock[indexOf(runner)] = runner.next + 1;
    for (const Place& place : step.destinations) {
      if (place.isPeer()) {
        fifo(runner.rank, place.rank).push_back({result, step.chunk, runner.clock});
      } else {
        Cell& cell = touch(runner, place, true);
        cell.value = result;
        cell.isUntouchedInput = false;
      }
    }
    if (observer) observer(runner.rank, runner.lane, runner.next, result);
    ++runner.next;
  }

  SymbolicValue receive(Runner& runner, int sender) {
    std::deque<Message>& queue = fifo(sender, runner.rank);
    Message message = std::move(queue.front());
    queue.pop_front();
    // Chunks of one block differ in length, and each end works the length out from its own step.
    const int chunk = runner.steps[runner.next].chunk;
    if (!about_.chunksAreBlocks() && message.chunk != chunk) {
      throw VerifyError("{} expects chunk {} from rank {}, which sent chunk {}.", runner.where(), chunk, sender,
                        message.chunk);
    }
    std::ranges::transform(runner.clock, message.clock, runner.clock.begin(), std::ranges::max);
    return std::move(message.value);
  }

  SymbolicValue read(const Runner& runner, Place place) {
    const Cell& cell = touch(runner, place, false);
    if (cell.value.sum.empty()) throw VerifyError("{} reads output that nothing has written.", runner.where());
    // Executors scale whatever is read as input, so a sum that has replaced the input must not be read that way.
    if (place == input && !cell.isUntouchedInput)
      throw VerifyError("{} reads input that was overwritten.", runner.where());
    return cell.value;
  }

  Cell& touch(const Runner& runner, Place place, bool writes) {
    const std::vector<Cell*>& buffer = place == input ? memories_[runner.rank].input : memories_[runner.rank].output;
    if (buffer.empty()) throw VerifyError("{} uses a buffer that only the root has.", runner.where());
    Cell& cell = *buffer[buffer.size() == 1 ? 0 : runner.steps[runner.next].chunk];
    for (const Access& earlier : cell.accesses) {
      if ((writes || earlier.writes) && runner.clock[earlier.runner] <= earlier.step) {
        throw VerifyError("{} races with lane {} step {} for one chunk of memory.", runner.where(),
                          runners_[earlier.runner].lane, earlier.step);
      }
    }
    // Whatever follows this access also follows those that it makes redundant.
    std::erase_if(cell.accesses, [&](const Access& earlier) {
      return writes || (earlier.runner == indexOf(runner) && !earlier.writes);
    });
    cell.accesses.push_back({indexOf(runner), runner.next, writes});
    return cell;
  }

  int indexOf(const Runner& runner) const { return static_cast<int>(&runner - runners_.data()); }

  void checkEnd() {
    std::vector<std::string> waits;
    for (const Runner& runner : runners_) {
      if (const auto wait = runner.done() ? std::nullopt : blocker(runner)) {
        waits.push_back(fmt::format("{} waits {} rank {}.", runner.where(),
                                    wait->second ? "for data from" : "for room at", wait->first));
      }
    }
    if (!waits.empty()) throw VerifyError("Deadlock. {}", fmt::join(waits, " "));
    for (const auto& [ends, queue] : fifos_) {
      if (!queue.empty()) throw VerifyError("Rank {} never reads a message from rank {}.", ends.second, ends.first);
    }
  }

  const CollectiveInfo& about_;
  int capacity_;
  std::vector<Memory> memories_;
  std::vector<Runner> runners_;
  std::map<std::pair<int, int>, std::deque<Message>> fifos_;
};

}  // namespace

SymbolicResult runSymbolically(Collective collective, int root, const std::vector<Schedule>& schedules,
                               int fifoCapacity, bool inPlace, const StepObserver& observer) {
  return SymbolicRun(collective, root, schedules, fifoCapacity, inPlace).run(observer);
}

}  // namespace tutti
