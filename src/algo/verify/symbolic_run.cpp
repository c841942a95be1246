#include "algo/verify/symbolic_run.h"

#include <algorithm>
#include <memory>

#include "algo/verify/deadlock.h"
#include "algo/verify/verify_error.h"

namespace tutti {
namespace {

// A vector clock: for each lane of the job, how many of its steps are known to have finished. Messages carry it.
using VectorClock = std::vector<int>;

struct SymbolicMessage {
  std::vector<SymbolicValue> values;
  VectorClock clock;
};

struct CellAccess {
  StepId by;
  int index;  // In the step's range.
  bool writes;
};

struct SymbolicCell {
  SymbolicValue value;
  bool isUntouchedInput = false;
  std::vector<CellAccess> accesses;
};

class SymbolicRun {
 public:
  SymbolicRun(Collective collective, int root, const RankSchedules& schedules, bool inPlace)
      : about_(info(collective)),
        form_(schedules[0].form),
        lanes_(static_cast<int>(schedules[0].lanes.size())),
        clocks_(schedules.size() * lanes_, VectorClock(schedules.size() * lanes_)) {
    for (int rank = 0; rank < std::ssize(schedules); ++rank) {
      const MemoryCells& layout = layouts_.emplace_back(collective, form_, rank, root, inPlace);
      std::vector<SymbolicCell>& cells = cells_.emplace_back(layout.size());
      for (int chunk = 0; chunk < layout.chunksIn(Place::Kind::input); ++chunk) {
        cells[layout.cell(Place::Kind::input, chunk)] = {.value = {{{rank, chunk}}, false, scramble(rank + 1)},
                                                         .isUntouchedInput = true};
      }
    }
  }

  void execute(const ReadyStep& ready, const StepObserver& observer) {
    const Step& step = ready.step;
    VectorClock& clock = clocks_[laneNumber(ready.id)];
    // A step starts only when its messages are there, so before it touches memory it knows all that their senders knew.
    std::vector<std::shared_ptr<const SymbolicMessage>> received;
    for (size_t source = 0; source < step.sources.size(); ++source)
      received.push_back(ready.sourceFifos[source] < 0 ? nullptr : receive(ready, source));
    clock[laneNumber(ready.id)] = ready.id.step + 1;

    const auto result = std::make_shared<SymbolicMessage>(SymbolicMessage{{}, clock});
    for (int index = 0; index < step.chunks.count; ++index) {
      SymbolicValue& value = result->values.emplace_back();
      for (size_t source = 0; source < step.sources.size(); ++source)
        add(ready, value,
            received[source] ? received[source]->values[index] : read(ready, step.sources[source], index));
      for (const Place& place : step.destinations) {
        if (place.isFifo()) continue;
        SymbolicCell& cell = touch(ready, place, index, true);
        cell.value = value;
        cell.isUntouchedInput = false;
      }
    }
    for (const int fifo : ready.destinationFifos) {
      if (fifo >= 0) fifos_.push(fifo, result);
    }
    if (observer) observer(ready, result->values);
  }

  SymbolicResult outputs() const {
    SymbolicResult result(cells_.size());
    for (size_t rank = 0; rank < cells_.size(); ++rank) {
      for (int chunk = 0; chunk < layouts_[rank].chunksIn(Place::Kind::output); ++chunk)
        result[rank].push_back(cells_[rank][layouts_[rank].cell(Place::Kind::output, chunk)].value);
    }
    return result;
  }

 private:
  int laneNumber(StepId id) const { return id.rank * lanes_ + id.lane; }

  // The chunks of one block differ in length, and a step takes the length from its own chunk's number. So it must
  // handle each value under the number that the value has. Blocks are all alike.
  bool isMisnumbered(const Step& step, int index, const SymbolicValue& value) const {
    return !about_.chunksAreBlocks() && value.sum[0].second != step.chunks.at(index, form_.chunks);
  }

  std::shared_ptr<const SymbolicMessage> receive(const ReadyStep& ready, size_t source) {
    std::shared_ptr<const SymbolicMessage> message = fifos_.pop(ready.sourceFifos[source]);
    const Step& step = ready.step;
    if (std::ssize(message->values) != step.chunks.count) {
      throw VerifyError("{} expects a message of {} chunks from {}, which sent {}.", nameOf(ready.id),
                        step.chunks.count, nameFifo(step.sources[source]), message->values.size());
    }
    for (int index = 0; index < step.chunks.count; ++index) {
      if (!isMisnumbered(step, index, message->values[index])) continue;
      throw VerifyError("{} expects chunk {} from {}, which sent chunk {}.", nameOf(ready.id),
                        step.chunks.at(index, form_.chunks), nameFifo(step.sources[source]),
                        message->values[index].sum[0].second);
    }
    VectorClock& clock = clocks_[laneNumber(ready.id)];
    std::ranges::transform(clock, message->clock, clock.begin(), std::ranges::max);
    return message;
  }

  void add(const ReadyStep& ready, SymbolicValue& total, const SymbolicValue& term) const {
    const Step& step = ready.step;
    if (term.completed && (step.sources.size() > 1 || step.completesReduction))
      throw VerifyError("{} adds to or completes a reduction that was already completed.", nameOf(ready.id));
    total.order = total.sum.empty() ? term.order : scramble(scramble(total.order) + term.order);
    // Sums in fp32 are rounded at the end of the step, so it also matters where the steps end.
    if (form_.sums == SumWidth::fp32 && !total.sum.empty()) total.order += step.sources.size();
    total.completed = term.completed || step.completesReduction;
    const auto middle = total.sum.insert(total.sum.end(), term.sum.begin(), term.sum.end());
    std::inplace_merge(total.sum.begin(), middle, total.sum.end());
    // A sum that is added to itself doubles, and a few such steps would fill any memory.
    if (total.sum.size() > 2 * cells_.size()) {
      throw VerifyError("{} makes a sum of {} contributions, which is more than there are ranks.", nameOf(ready.id),
                        total.sum.size());
    }
  }

  const SymbolicValue& read(const ReadyStep& ready, const Place& place, int index) {
    const SymbolicCell& cell = touch(ready, place, index, false);
    if (cell.value.sum.empty()) {
      throw VerifyError("{} reads {} that nothing has written.", nameOf(ready.id),
                        place.kind == Place::Kind::scratch ? "scratch" : "output");
    }
    // Executors scale whatever is read as input, so a sum that has replaced the input must not be read that way.
    if (place.kind == Place::Kind::input && !cell.isUntouchedInput)
      throw VerifyError("{} reads input that was overwritten.", nameOf(ready.id));
    if (isMisnumbered(ready.step, index, cell.value)) {
      throw VerifyError("{} handles chunk {}, but reads a place that holds chunk {}.", nameOf(ready.id),
                        ready.step.chunks.at(index, form_.chunks), cell.value.sum[0].second);
    }
    return cell.value;
  }

  SymbolicCell& touch(const ReadyStep& ready, const Place& place, int index, bool writes) {
    const StepId id = ready.id;
    const MemoryCells& layout = layouts_[id.rank];
    if (layout.chunksIn(place.kind) == 0) throw VerifyError("{} uses a buffer that only the root has.", nameOf(id));
    SymbolicCell& cell = cells_[id.rank][layout.cell(ready.step, place, index)];
    for (const CellAccess& earlier : cell.accesses) {
      if (!writes && !earlier.writes) continue;
      // The chunks of one step are handled at the same time.
      if (earlier.by == id && earlier.index != index)
        throw VerifyError("{} writes a chunk of memory that it also uses for another of its chunks.", nameOf(id));
      if (clocks_[laneNumber(id)][laneNumber(earlier.by)] <= earlier.by.step) {
        throw VerifyError("{} races with lane {} step {} for one chunk of memory.", nameOf(id), earlier.by.lane,
                          earlier.by.step);
      }
    }
    // Whatever follows this access also follows those that it makes redundant.
    std::erase_if(cell.accesses, [&](const CellAccess& earlier) {
      return writes || (earlier.by.lane == id.lane && earlier.by.step < id.step && !earlier.writes);
    });
    // The chunks of a step are taken in order, so its first access here is the one that a later chunk could clash with.
    if (std::ranges::count(cell.accesses, id, &CellAccess::by) == 0) cell.accesses.push_back({id, index, writes});
    return cell;
  }

  const CollectiveInfo& about_;
  ScheduleForm form_;
  int lanes_;
  std::vector<VectorClock> clocks_;
  std::vector<MemoryCells> layouts_;
  std::vector<std::vector<SymbolicCell>> cells_;
  FifoContents<std::shared_ptr<const SymbolicMessage>> fifos_;
};

}  // namespace

SymbolicResult runSymbolically(Collective collective, int root, const RankSchedules& schedules, int fifoCapacity,
                               bool inPlace, const StepObserver& observer) {
  SymbolicRun run(collective, root, schedules, inPlace);
  const StepOrderEnd end =
      forEachStepInOrder(schedules, fifoCapacity, [&](const ReadyStep& ready) { run.execute(ready, observer); });
  if (!end.blocked.empty()) throw VerifyError("Deadlock. {}", describeDeadlock(end.blocked));
  if (end.unreadFifo) {
    const auto [sender, receiver] = *end.unreadFifo;
    throw VerifyError("Rank {} never reads a message from {}.", receiver,
                      sender == receiver ? "one of its own lanes" : fmt::format("rank {}", sender));
  }
  return run.outputs();
}

}  // namespace tutti
