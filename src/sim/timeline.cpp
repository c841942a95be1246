#include "sim/timeline.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace tutti {
namespace {

// Where the input is one block of a larger whole, that block is named after its rank.
ChunkContent contentOf(const CollectiveInfo& about, const Sum& sum) {
  const bool byRank = about.chunksAreBlocks() && about.input.extent == Extent::oneBlock;
  ChunkContent content{{}, byRank ? sum[0].first : sum[0].second};
  for (const auto& [rank, chunk] : sum) content.ranks.push_back(rank);
  return content;
}

class TimelineRecorder {
 public:
  explicit TimelineRecorder(Timeline& timeline) : timeline_(timeline) {}

  void operator()(const ReadyStep& ready, std::span<const SymbolicValue> values) {
    const Step& step = ready.step;
    int& now = clocks_[{ready.id.rank, ready.id.lane}];
    now = std::max(now, earliestStart(ready));
    for (const int source : ready.sourceFifos) {
      if (source < 0) continue;
      nextUnread(source).receipt = &step;
      fifos_[source].readAt.push_back(now);
    }
    std::vector<ChunkContent> chunks;
    for (const SymbolicValue& value : values)
      chunks.push_back(contentOf(info(timeline_.schedule.collective), value.sum));
    for (size_t index = 0; index < step.destinations.size(); ++index) {
      const Place& to = step.destinations[index];
      if (to.isFifo()) {
        fifos_[ready.destinationFifos[index]].sent.push_back(timeline_.messages.size());
        timeline_.messages.push_back({now + (to.isPeer() ? 1 : 0), ready.id, to, chunks});
        continue;
      }
      const int size = timeline_.chunksIn(to.kind, ready.id.rank);
      for (int nth = 0; nth < step.chunks.count; ++nth)
        timeline_.writes.push_back({now, ready.id.rank, to.kind, step.rangeIn(to).at(nth, size), chunks[nth]});
    }
  }

 private:
  struct Fifo {
    std::vector<size_t> sent;  // Places in the timeline's messages.
    std::vector<int> readAt;
  };

  TimedMessage& nextUnread(int fifo) { return timeline_.messages[fifos_[fifo].sent[fifos_[fifo].readAt.size()]]; }

  int earliestStart(const ReadyStep& ready) {
    int start = 0;
    for (const int source : ready.sourceFifos) {
      if (source >= 0) start = std::max(start, nextUnread(source).round);
    }
    for (const int destination : ready.destinationFifos) {
      const Fifo& fifo = fifos_[destination];
      if (fifo.sent.size() >= kMessagesPerFifo)
        start = std::max(start, fifo.readAt[fifo.sent.size() - kMessagesPerFifo]);
    }
    return start;
  }

  Timeline& timeline_;
  std::map<std::pair<int, int>, int> clocks_;  // By rank and lane.
  std::map<int, Fifo> fifos_;
};

}  // namespace

Timeline::Timeline(const JobSchedule& job, int nodeCount) : schedule(job) {
  if (nodeCount > 1 && nodeCount < job.size()) nodes = evenNodes(job.size(), nodeCount);
  verification = verify(job, TimelineRecorder(*this));
  std::ranges::stable_sort(messages, {}, [](const TimedMessage& each) {
    return std::tuple(!each.to.isPeer(), each.round, each.sender.rank, each.receiver());
  });
  const auto local = std::ranges::find_if(messages, [](const TimedMessage& each) { return !each.to.isPeer(); });
  handOvers.assign(local, messages.end());
  messages.erase(local, messages.end());
  if (!messages.empty()) rounds = messages.back().round;
  std::ranges::stable_sort(writes, {}, &TimedWrite::round);
}

int Timeline::chunksIn(Place::Kind buffer, int rank) const {
  return MemoryCells(schedule.collective, schedule.form(), rank, schedule.root, false).chunksIn(buffer);
}

ChunkContent Timeline::inputAt(int rank, int chunk) const {
  return contentOf(info(schedule.collective), {{rank, chunk}});
}

}  // namespace tutti
