// Hierarchical: the ranks of a node share the work out among them, and each does its share with its like on the other
// nodes. The g-th ranks of all nodes are a *rail*: they usually have a NIC each, and a switch of their own.
//
// AllReduce is a ReduceScatter within the node, an AllReduce along each rail, and an AllGather within the node. Within
// the node every rank sends straight to every other. Along the rail runs a flat algorithm, as it is. The phases have
// lanes of their own, so NVLink and the network are busy at the same time.
#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "algo/registry.h"

namespace tutti {
namespace {

constexpr int kNodeLane = 0;
// A large AllReduce is cut into parts, so that the rail has one to work on while the node is busy with the next.
constexpr int kPartsOfLargeCall = 4;

std::vector<int> sortedRanksOn(const RankOrder& placement, int node) {
  std::vector<int> ranks(placement.ranksOn(node).begin(), placement.ranksOn(node).end());
  std::ranges::sort(ranks);
  return ranks;
}

// A job with one rank for each node. The last is kept, since the simulator asks for it once for each rank.
const ChannelGraphs& graphsOfRail(int nodes) {
  thread_local std::optional<ChannelGraphs> last;
  if (!last || last->ranks() != nodes) return last.emplace(evenNodes(nodes, nodes));
  return *last;
}

class Hierarchy {
 public:
  explicit Hierarchy(const ScheduleRequest& request)
      : request_(request),
        placement_(request.graphs.treePlacement()),
        node_(placement_.nodeOf(request.rank)),
        locals_(sortedRanksOn(placement_, node_)),
        rails_(static_cast<int>(locals_.size())),
        rail_(static_cast<int>(std::ranges::find(locals_, request.rank) - locals_.begin())) {}

  // Recursive doubling has the fewest hops. The tree has the fewest bytes, unless the nodes are two or four.
  Schedule allReduce() const {
    const bool isSmall = request_.aggregation == INT_MAX;
    const bool doubles = isSmall || placement_.nodes() == 2 || placement_.nodes() == 4;
    const Schedule flat = alongTheRail(doubles ? "RecursiveDoubling" : "Tree");
    const int parts = isSmall ? 1 : kPartsOfLargeCall;
    Schedule schedule{{.chunks = parts * rails_, .scratchChunks = doubles ? 1 : 0},
                      std::vector<Lane>(1 + flat.lanes.size())};
    int resultLane = 0;
    for (int part = 0; part < parts; ++part) {
      reduceInNode(schedule.lanes[kNodeLane], {part * rails_ + rail_});
      resultLane = reduceOnRail(schedule, flat, part * rails_ + rail_);
    }
    for (int part = 0; part < parts; ++part)
      spreadInNode(schedule.lanes[kNodeLane], {part * rails_ + rail_}, resultLane, {output});
    return schedule;
  }

  // Whatever arrives along the rail is passed on to the node at once.
  Schedule allGather() const {
    Schedule schedule = withNodeLane(alongTheRail("PAT"));
    for (Step& step : schedule.lanes[1].steps) {
      if (step.destinations[0] != output) continue;
      step.to(otherLane(kNodeLane));
      spreadInNode(schedule.lanes[kNodeLane], step.chunks, 1, {});
    }
    return schedule;
  }

  // Wherever the flat algorithm reads its input, it gets the node's sum.
  Schedule reduceScatter() const {
    Schedule schedule = withNodeLane(alongTheRail("PAT"));
    for (Step& step : schedule.lanes[1].steps) {
      if (step.sources[0] != input) continue;
      step.sources[0] = otherLane(kNodeLane);
      reduceInNode(schedule.lanes[kNodeLane], step.chunks);
    }
    return schedule;
  }

 private:
  // The flat algorithm takes each node for a rank.
  Schedule alongTheRail(std::string_view algorithm) const {
    const ChannelGraphs& nodes = graphsOfRail(placement_.nodes());
    Schedule flat = algorithmNamed(algorithm)->schedule(
        {nodes, request_.collective, node_, 0, request_.channel, request_.aggregation});
    for (Lane& lane : flat.lanes) {
      for (Step& step : lane.steps) {
        for (std::vector<Place>* places : {&step.sources, &step.destinations}) {
          for (Place& place : *places)
            place = place.isPeer() ? peer(sortedRanksOn(placement_, place.index)[rail_]) : place;
        }
      }
    }
    return flat;
  }

  // The flat algorithm's block n is that of this rail's rank on node n.
  Schedule withNodeLane(Schedule flat) const {
    flat.form.chunks = request_.ranks();
    for (Step& step : flat.lanes[0].steps)
      step.chunks = {step.chunks.first * rails_ + rail_, step.chunks.count, step.chunks.stride * rails_};
    flat.lanes.insert(flat.lanes.begin(), Lane());
    return flat;
  }

  // The chunks that are to the rank `distance` places on in the node what `own` are to this one.
  ChunkRange shareOf(int distance, ChunkRange own) const {
    own.first += wrap(rail_ + distance, rails_) - rail_;
    return own;
  }
  Place localPeer(int distance) const { return peer(locals_[wrap(rail_ + distance, rails_)]); }
  std::vector<Place> localPeers() const {
    std::vector<Place> peers;
    for (int distance = 1; distance < rails_; ++distance) peers.push_back(localPeer(distance));
    return peers;
  }

  void reduceInNode(Lane& lane, const ChunkRange& own) const {
    for (int distance = 1; distance < rails_; ++distance)
      lane.step(shareOf(distance, own)).from(input).to(localPeer(distance));
    lane.step(own).from(input, localPeers()).to(otherLane(1));
  }

  void spreadInNode(Lane& lane, const ChunkRange& own, int fromLane, const std::vector<Place>& kept) const {
    lane.step(own).from(otherLane(fromLane)).to(kept, localPeers());
    for (int distance = 1; distance < rails_; ++distance)
      lane.step(shareOf(distance, own)).from(localPeer(distance)).to(output);
  }

  // Adds a flat AllReduce of one chunk, and returns the lane that ends with the sum. The node's lane stands for its
  // input and its result, and scratch keeps what it needs in between.
  static int reduceOnRail(Schedule& schedule, Schedule flat, int chunk) {
    const Place kept = scratch.at({0});
    const auto readsInput = [](const Step& step) { return std::ranges::count(step.sources, input) != 0; };
    const bool rereadsInput = std::ranges::count_if(flat.lanes[0].steps, readsInput) > 1;
    int resultLane = 0;
    for (int lane = 0; lane < std::ssize(flat.lanes); ++lane) {
      std::vector<Step>& steps = flat.lanes[lane].steps;
      for (Step& step : steps) {
        const bool isFirst = lane == 0 && &step == &steps.front();
        const bool isLast = &step == &steps.back();
        if (isLast && std::ranges::count(step.destinations, output) != 0) resultLane = 1 + lane;
        step.chunks = {chunk};
        std::ranges::replace(step.sources, input, isFirst ? otherLane(kNodeLane) : kept);
        std::ranges::replace(step.sources, output, kept);
        std::ranges::replace(step.destinations, output, isLast ? otherLane(kNodeLane) : kept);
        if (isFirst && rereadsInput) step.to(kept);
        schedule.lanes[1 + lane].steps.push_back(step);
      }
    }
    return resultLane;
  }

  const ScheduleRequest& request_;
  const RankOrder& placement_;
  int node_;
  std::vector<int> locals_;
  int rails_;
  int rail_;
};

}  // namespace

std::string hierarchicalObstacle(const ChannelGraphs& graphs, Collective collective) {
  const RankOrder& placement = graphs.treePlacement();
  const size_t rails = placement.ranksOn(0).size();
  for (int node = 1; node < placement.nodes(); ++node) {
    if (const size_t ranks = placement.ranksOn(node).size(); ranks != rails)
      return fmt::format("it needs nodes of one size, and node 0 has {} ranks where node {} has {}", rails, node,
                         ranks);
  }
  if (placement.nodes() == 1 || rails == 1) return "it needs several nodes, with several ranks each";
  // A rail's blocks must be a range of chunks.
  for (int rank = 0; info(collective).chunksAreBlocks() && rank < graphs.ranks(); ++rank) {
    if (placement.nodeOf(rank) != rank / static_cast<int>(rails))
      return "it needs ranks that are numbered node by node";
  }
  return {};
}

Schedule hierarchicalSchedule(const ScheduleRequest& request) {
  const Hierarchy hierarchy(request);
  switch (request.collective) {
    case Collective::allGather: return hierarchy.allGather();
    case Collective::reduceScatter: return hierarchy.reduceScatter();
    default: return hierarchy.allReduce();
  }
}

}  // namespace tutti
