// Goes through all ranks' steps in an order in which they could really run. The verifier, the analysis and the
// pictures each follow this one walk, and differ only in what they let the messages carry.
#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <vector>

#include "algo/schedule.h"

namespace tutti {

struct StepId {
  int rank;
  int lane;
  int step;

  auto operator<=>(const StepId&) const = default;
};

// A step that can run, with the number of the FIFO for each of its sources and destinations. Buffers have -1.
// FIFOs are numbered from 0, and a FIFO has the same number at both ends.
struct ReadyStep {
  StepId id;
  const Step& step;
  const std::vector<int>& sourceFifos;
  const std::vector<int>& destinationFifos;
};

// A step that can never run.
struct BlockedStep {
  StepId id;
  Place fifo;
  bool waitsForData;  // If not, for room.
  int awaitedLane;    // The lane of the FIFO's other end, or -1 if no step uses that end.

  int awaitedRank() const { return fifo.isPeer() ? fifo.index : id.rank; }
};

struct StepOrderEnd {
  std::vector<BlockedStep> blocked;               // By rank and lane.
  std::optional<std::pair<int, int>> unreadFifo;  // The sender and receiver of a message that is left over.
};

// Each FIFO holds `fifoCapacity` messages. The schedules must name only ranks and lanes that exist.
StepOrderEnd forEachStepInOrder(const RankSchedules& schedules, int fifoCapacity,
                                const std::function<void(const ReadyStep&)>& visit);

// What is in flight in each FIFO of such a walk.
template <class Message>
class FifoContents {
 public:
  void push(int fifo, Message message) {
    if (fifo >= std::ssize(queues_)) queues_.resize(fifo + 1);
    queues_[fifo].push_back(std::move(message));
  }
  Message pop(int fifo) {
    Message message = std::move(queues_[fifo].front());
    queues_[fifo].erase(queues_[fifo].begin());
    return message;
  }

 private:
  std::vector<std::vector<Message>> queues_;
};

}  // namespace tutti
