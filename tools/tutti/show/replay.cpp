#include "tutti/show/replay.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "algo/verifier.h"

namespace tutti::cli {
namespace {

// Where the input is one block of a larger message, that block is named after its rank.
Holding holdingOf(const CollectiveInfo& about, const Sum& sum) {
  const bool byRank = about.chunksAreBlocks() && about.input.extent == Extent::oneBlock;
  Holding holding{{}, byRank ? sum[0].first : sum[0].second};
  for (const auto& [rank, chunk] : sum) holding.ranks.push_back(rank);
  return holding;
}

class Recorder {
 public:
  explicit Recorder(Replay& replay) : replay_(replay), about_(info(replay.schedule.collective)) {}

  void operator()(int rank, int lane, int index, const SymbolicValue& value) {
    const Step& step = replay_.schedule.ranks[rank].lanes[lane].steps[index];
    int& now = clocks_[{rank, lane}];
    now = std::max(now, earliestStart(step, rank));
    for (const Place& source : step.sources) {
      if (!source.isPeer()) continue;
      Fifo& fifo = fifos_[{source.rank, rank}];
      replay_.messages[fifo.sent[fifo.readAt.size()]].receipt = &step;
      fifo.readAt.push_back(now);
    }
    const Holding holding = holdingOf(about_, value.sum);
    for (const Place& destination : step.destinations) {
      if (destination.isPeer()) {
        fifos_[{rank, destination.rank}].sent.push_back(replay_.messages.size());
        replay_.messages.push_back({now + 1, rank, destination.rank, holding});
        replay_.rounds = std::max(replay_.rounds, now + 1);
      } else {
        replay_.writes.push_back({now, rank, replay_.cells(about_.output, rank) == 1 ? 0 : step.chunk, holding});
      }
    }
  }

 private:
  struct Fifo {
    std::vector<size_t> sent;  // Places in the replay's messages.
    std::vector<int> readAt;
  };

  int earliestStart(const Step& step, int rank) {
    int start = 0;
    for (const Place& source : step.sources) {
      if (!source.isPeer()) continue;
      const Fifo& fifo = fifos_[{source.rank, rank}];
      start = std::max(start, replay_.messages[fifo.sent[fifo.readAt.size()]].round);
    }
    for (const Place& destination : step.destinations) {
      if (!destination.isPeer()) continue;
      const Fifo& fifo = fifos_[{rank, destination.rank}];
      if (fifo.sent.size() >= kMessagesPerFifo)
        start = std::max(start, fifo.readAt[fifo.sent.size() - kMessagesPerFifo]);
    }
    return start;
  }

  Replay& replay_;
  const CollectiveInfo& about_;
  std::map<std::pair<int, int>, int> clocks_;  // By rank and lane.
  std::map<std::pair<int, int>, Fifo> fifos_;  // By sender and receiver.
};

}  // namespace

Replay::Replay(const JobSchedule& job) : schedule(job) {
  flaw = findError(job.collective, job.root, job.ranks, kMessagesPerFifo, Recorder(*this));
  std::ranges::stable_sort(messages, {},
                           [](const Message& one) { return std::tuple(one.round, one.sender, one.receiver); });
  std::ranges::stable_sort(writes, {}, &Write::round);
}

int Replay::cells(const BufferShape& buffer, int rank) const {
  if (!buffer.heldBy(rank, schedule.root)) return 0;
  return info(schedule.collective).chunksAreBlocks() ? buffer.blocks(schedule.size()) : schedule.chunks();
}

Holding Replay::inputAt(int rank, int cell) const { return holdingOf(info(schedule.collective), {{rank, cell}}); }

}  // namespace tutti::cli
