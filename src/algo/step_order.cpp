#include "algo/step_order.h"

#include <deque>
#include <unordered_map>

namespace tutti {
namespace {

class StepOrder {
 public:
  StepOrder(const RankSchedules& schedules, int capacity)
      : schedules_(schedules),
        capacity_(capacity),
        lanes_(static_cast<int>(schedules[0].lanes.size())),
        next_(schedules.size() * lanes_) {
    for (int runner = 0; runner < std::ssize(next_); ++runner) {
      for (const Step& step : stepsOf(runner)) {
        step.forEachOperand([&](const Place& place, bool sends) {
          if (!place.isFifo()) return;
          Fifo& fifo = fifos_[fifoOf(runner, place, sends)];
          (sends ? fifo.sender : fifo.receiver) = runner;
        });
      }
    }
  }

  StepOrderEnd run(const std::function<void(const ReadyStep&)>& visit) {
    std::deque<int> awake;
    for (int runner = 0; runner < std::ssize(next_); ++runner) awake.push_back(runner);
    for (; !awake.empty(); awake.pop_front()) {
      const int runner = awake.front();
      for (; !isDone(runner) && !findBlocker(runner); ++next_[runner]) {
        visit({idOf(runner), stepsOf(runner)[next_[runner]], sourceFifos_, destinationFifos_});
        for (const int fifo : sourceFifos_) change(fifo, -1, awake);
        for (const int fifo : destinationFifos_) change(fifo, 1, awake);
      }
    }
    StepOrderEnd end;
    for (int runner = 0; runner < std::ssize(next_); ++runner) {
      if (const auto blocked = isDone(runner) ? std::nullopt : findBlocker(runner)) end.blocked.push_back(*blocked);
    }
    for (const Fifo& fifo : fifos_) {
      if (fifo.messages > 0 && !end.unreadFifo) end.unreadFifo = fifo.ranks;
    }
    return end;
  }

 private:
  // A *runner* is one lane of one rank, numbered rank * lanes + lane.
  struct Fifo {
    std::pair<int, int> ranks;
    int sender = -1;
    int receiver = -1;
    int messages = 0;
    int sleeper = -1;  // The runner that waits for it to change.
  };

  StepId idOf(int runner) const { return {runner / lanes_, runner % lanes_, next_[runner]}; }
  const std::vector<Step>& stepsOf(int runner) const {
    return schedules_[runner / lanes_].lanes[runner % lanes_].steps;
  }
  bool isDone(int runner) const { return next_[runner] == std::ssize(stepsOf(runner)); }

  int fifoOf(int runner, const Place& place, bool sends) {
    const int rank = runner / lanes_;
    // A FIFO between peers is known by their ranks, and one between lanes by their runners.
    std::pair ends = place.isPeer() ? std::pair(rank, place.index) : std::pair(runner, rank * lanes_ + place.index);
    if (!sends) std::swap(ends.first, ends.second);
    const uint64_t key = (static_cast<uint64_t>(ends.first) << 32 | ends.second) << 1 | (place.isPeer() ? 1 : 0);
    const auto [entry, isNew] = numbers_.try_emplace(key, static_cast<int>(fifos_.size()));
    if (isNew) fifos_.push_back({place.isPeer() ? ends : std::pair(rank, rank)});
    return entry->second;
  }

  // Lists the FIFOs of the runner's next step, and puts the runner to sleep on the first that it has to wait for.
  std::optional<BlockedStep> findBlocker(int runner) {
    std::optional<BlockedStep> blocked;
    sourceFifos_.clear();
    destinationFifos_.clear();
    stepsOf(runner)[next_[runner]].forEachOperand([&](const Place& place, bool sends) {
      if (blocked) return;
      const int number = place.isFifo() ? fifoOf(runner, place, sends) : -1;
      (sends ? destinationFifos_ : sourceFifos_).push_back(number);
      if (number < 0 || (sends ? fifos_[number].messages < capacity_ : fifos_[number].messages > 0)) return;
      fifos_[number].sleeper = runner;
      const int other = sends ? fifos_[number].receiver : fifos_[number].sender;
      blocked = {idOf(runner), place, !sends, other < 0 ? -1 : other % lanes_};
    });
    return blocked;
  }

  void change(int number, int messages, std::deque<int>& awake) {
    if (number < 0) return;
    Fifo& fifo = fifos_[number];
    fifo.messages += messages;
    if (fifo.sleeper >= 0) awake.push_back(fifo.sleeper);
    fifo.sleeper = -1;
  }

  const RankSchedules& schedules_;
  int capacity_;
  int lanes_;
  std::vector<int> next_;  // By runner.
  std::vector<Fifo> fifos_;
  std::unordered_map<uint64_t, int> numbers_;
  std::vector<int> sourceFifos_;
  std::vector<int> destinationFifos_;
};

}  // namespace

StepOrderEnd forEachStepInOrder(const RankSchedules& schedules, int fifoCapacity,
                                const std::function<void(const ReadyStep&)>& visit) {
  return StepOrder(schedules, fifoCapacity).run(visit);
}

}  // namespace tutti
