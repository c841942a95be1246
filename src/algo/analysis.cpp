#include "algo/analysis.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <set>

#include "algo/transfers.h"
#include "algo/verify/limits.h"
#include "algo/verify/verify_error.h"

namespace tutti {
namespace {

// Following this many operands takes a few milliseconds.
constexpr size_t kMostOperandsFollowed = 1 << 16;
// Chains and trees are not symmetric, but their ranks have so few operands that all can be followed in any job.
constexpr size_t kFewOperands = 16;
constexpr size_t kMostRanksSampled = 128;
// For telling which of two chains is the longer.
constexpr double kNetworkHopWeight = 5;

Hops longer(const Hops& a, const Hops& b) {
  const auto weight = [](const Hops& hops) { return hops.inNodes + kNetworkHopWeight * hops.betweenNodes; };
  return weight(b) > weight(a) ? b : a;
}

// `crossing` is 1 for a message between nodes, and 0 for one within a node.
Hops afterHop(const Hops& hops, double crossing) { return {hops.inNodes + 1 - crossing, hops.betweenNodes + crossing}; }

// An amount in each direction.
struct Flow {
  double received = 0;
  double sent = 0;

  void add(bool sends, double amount) { (sends ? sent : received) += amount; }
  double most() const { return std::max(received, sent); }
};

// One rank's counts, added up over the variants.
struct RankLoad {
  Accesses buffers;
  Accesses slots;
  double steps = 0;
  double extraChunks = 0;
  Flow chunksInNode;
  Flow chunksBetweenNodes;
  Flow messages;
  Flow networkMessages;
  double chunksInTurn = 0;
  double handOvers = 0;
  int peersInNode = 0;
  int lanes = 1;

  void add(const Schedule& schedule, int rank, const RankOrder& placement, double share) {
    size_t longestLane = 0;
    for (const Lane& lane : schedule.lanes) longestLane = std::max(longestLane, lane.steps.size());
    lanes = std::max(lanes, static_cast<int>(std::ranges::count_if(
                                schedule.lanes, [](const Lane& lane) { return !lane.steps.empty(); })));
    steps += share * static_cast<double>(longestLane);
    std::set<int> receivers;
    schedule.forEachStep([&](const Step& step) {
      const double chunks = share * step.chunks.count;
      extraChunks += chunks - share;
      const auto isInNode = [&](const Place& to) {
        return to.isPeer() && placement.nodeOf(to.index) == placement.nodeOf(rank);
      };
      if (std::ranges::any_of(step.destinations, isInNode)) chunksInTurn += chunks;
      step.forEachOperand([&](const Place& place, bool sends) {
        Accesses& accesses = place.isFifo() ? slots : buffers;
        (sends ? accesses.stores : accesses.loads) += chunks;
        if (sends && place.kind == Place::Kind::lane) handOvers += share;
        if (!place.isPeer()) return;
        const bool crosses = placement.nodeOf(place.index) != placement.nodeOf(rank);
        (crosses ? chunksBetweenNodes : chunksInNode).add(sends, chunks);
        messages.add(sends, share);
        if (crosses) networkMessages.add(sends, share);
        if (sends && !crosses) receivers.insert(place.index);
      });
    });
    peersInNode = std::max(peersInNode, static_cast<int>(receivers.size()));
  }

  double accesses() const { return buffers.total() + slots.total(); }
  auto busyness() const { return std::pair(accesses(), slots.total()); }
};

size_t operandsOf(const Schedule& schedule) {
  size_t operands = 0;
  schedule.forEachStep([&](const Step& step) { operands += step.sources.size() + step.destinations.size(); });
  return operands;
}

// Those that lead from one lane to another.
int handOverFifosOf(const Schedule& schedule) {
  std::set<std::pair<size_t, int>> fifos;
  for (size_t lane = 0; lane < schedule.lanes.size(); ++lane) {
    for (const Step& step : schedule.lanes[lane].steps) {
      for (const Place& place : step.destinations) {
        if (place.kind == Place::Kind::lane) fifos.emplace(lane, place.index);
      }
    }
  }
  return static_cast<int>(fifos.size());
}

// A hand-over between lanes is a hop too, for it goes through a FIFO like any other message.
Hops followHops(const RankSchedules& schedules, const RankOrder& placement) {
  const size_t lanes = schedules[0].lanes.size();
  std::vector<Hops> reached(schedules.size() * lanes);
  FifoContents<Hops> fifos;
  Hops longest;
  forEachStepInOrder(schedules, kMessagesPerFifo, [&](const ReadyStep& ready) {
    Hops& now = reached[ready.id.rank * lanes + ready.id.lane];
    for (size_t index = 0; index < ready.sourceFifos.size(); ++index) {
      const Place& source = ready.step.sources[index];
      if (!source.isFifo()) continue;
      const bool crosses = source.isPeer() && placement.nodeOf(source.index) != placement.nodeOf(ready.id.rank);
      now = longer(now, afterHop(fifos.pop(ready.sourceFifos[index]), crosses ? 1 : 0));
    }
    for (const int fifo : ready.destinationFifos) {
      if (fifo >= 0) fifos.push(fifo, now);
    }
    longest = longer(longest, now);
  });
  return longest;
}

// If all ranks do the same, a rank's n-th incoming message has come as far as its own n-th outgoing one.
// `crossings` says for each incoming message, lane after lane, what share of the ranks get it from another node.
Hops symmetricHops(const Schedule& schedule, const std::vector<double>& crossings) {
  std::deque<Hops> sent;
  size_t received = 0;
  Hops longest;
  for (const Lane& lane : schedule.lanes) {
    Hops now;
    for (const Step& step : lane.steps) {
      step.forEachOperand([&](const Place& place, bool sends) {
        if (!place.isPeer()) return;
        if (sends) return sent.push_back(now);
        now = longer(now, afterHop(sent.empty() ? now : sent.front(), crossings[received++]));
        if (!sent.empty()) sent.pop_front();
      });
    }
    longest = longer(longest, now);
  }
  return longest;
}

class Analyser {
 public:
  Analyser(const ScheduleSource& source, int variants, int root, const RankOrder& placement)
      : source_(source), share_(1.0 / variants), root_(root), placement_(placement) {}

  void follow(int variant) {
    ranks_.resize(placement_.ranks().size());
    std::iota(ranks_.begin(), ranks_.end(), 0);
    RankSchedules schedules;
    for (size_t index = 0; index < ranks_.size(); ++index) schedules.push_back(count(variant, index));
    result_.hops = longer(result_.hops, followHops(schedules, placement_));
  }

  void sample(int variant, const Schedule& ofRoot) {
    ranks_ = {root_};
    const size_t wanted = placement_.nodes() == 1 ? 2 : kMostRanksSampled;
    const std::span<const int> node = placement_.ranksOn(placement_.nodeOf(root_));
    std::ranges::copy_if(node, std::back_inserter(ranks_),
                         [&](int rank) { return rank != root_ && ranks_.size() < wanted; });
    nodeScale_ = static_cast<double>(node.size()) / static_cast<double>(ranks_.size());
    std::vector<double> crossings;
    for (size_t index = 0; index < ranks_.size(); ++index) {
      size_t received = 0;
      count(variant, index).forEachStep([&](const Step& step) {
        for (const Place& source : step.sources) {
          if (!source.isPeer()) continue;
          if (received == crossings.size()) crossings.push_back(0);
          const bool crosses = placement_.nodeOf(source.index) != placement_.nodeOf(root_);
          crossings[received++] += crosses ? 1.0 / static_cast<double>(ranks_.size()) : 0;
        }
      });
    }
    Hops hops = symmetricHops(ofRoot, crossings);
    // Each hand-over is a hop, and leads to or from a phase within the node. Each of the other lanes spans the nodes.
    if (const int handOvers = handOverFifosOf(ofRoot); handOvers > 0) {
      const double spanning = static_cast<double>(ofRoot.lanes.size() - 1) * std::ceil(std::log2(placement_.nodes()));
      hops = {2.0 * handOvers, std::max(hops.betweenNodes, spanning)};
    }
    result_.hops = longer(result_.hops, hops);
    // A root that only sends still has a hop to its receivers.
    result_.hops = longer(result_.hops, afterHop({}, loads_[0].networkMessages.most() > 0 ? 1 : 0));
  }

  Analysis finish() {
    const RankLoad& busiest = *std::ranges::max_element(loads_, {}, &RankLoad::busyness);
    result_.buffers = busiest.buffers;
    result_.slots = busiest.slots;
    result_.steps = busiest.steps;
    result_.extraChunks = busiest.extraChunks;
    if (mostOnAChannel_ > 0) result_.unevenness = mostOnAChannel_ / busiest.accesses();
    std::vector<Flow> nodes(placement_.nodes());
    std::vector<int> networkSenders(placement_.nodes());
    for (size_t index = 0; index < loads_.size(); ++index) {
      const RankLoad& load = loads_[index];
      Flow& node = nodes[placement_.nodeOf(ranks_[index])];
      node.sent += nodeScale_ * load.chunksBetweenNodes.sent;
      node.received += nodeScale_ * load.chunksBetweenNodes.received;
      result_.chunksInNode = std::max(result_.chunksInNode, load.chunksInNode.most());
      result_.chunksInTurn = std::max(result_.chunksInTurn, load.chunksInTurn);
      result_.networkChunksOfNode = std::max(result_.networkChunksOfNode, node.most());
      result_.networkChunksOfRank = std::max(result_.networkChunksOfRank, load.chunksBetweenNodes.most());
      if (load.chunksBetweenNodes.sent > 0) ++networkSenders[placement_.nodeOf(ranks_[index])];
      result_.messages = std::max(result_.messages, load.messages.most());
      result_.networkMessages = std::max(result_.networkMessages, load.networkMessages.most());
      result_.handOvers = std::max(result_.handOvers, load.handOvers);
      result_.lanes = std::max(result_.lanes, load.lanes);
      result_.peersInNode = std::max(result_.peersInNode, load.peersInNode);
    }
    result_.wireChunks = std::max(result_.chunksInNode, result_.networkChunksOfNode);
    result_.isChain = result_.peersInNode <= 2 && std::ranges::max(networkSenders) <= 1;
    return result_;
  }

 private:
  // Adds the schedule of ranks_[index] to that rank's load, and gives the schedule.
  Schedule count(int variant, size_t index) {
    Schedule schedule = source_(variant, ranks_[index]);
    loads_.resize(ranks_.size());
    const double before = loads_[index].accesses();
    loads_[index].add(schedule, ranks_[index], placement_, share_);
    mostOnAChannel_ = std::max(mostOnAChannel_, (loads_[index].accesses() - before) / share_);
    try {
      if (result_.beyondLimits.empty()) checkSizes(schedule, ranks_[index]);
    } catch (const VerifyError& error) {
      result_.beyondLimits = error.what();
    }
    return schedule;
  }

  const ScheduleSource& source_;
  double share_;  // Of the data, that each variant moves.
  int root_;
  const RankOrder& placement_;
  std::vector<int> ranks_;  // Those that are looked at.
  std::vector<RankLoad> loads_;
  double mostOnAChannel_ = 0;  // Accesses.
  double nodeScale_ = 1;       // How many of a node's ranks each of those stands for.
  Analysis result_;
};

}  // namespace

Lowering loweringOf(const JobSchedule& job) {
  const auto holdsForAll = [&](auto matches) {
    return std::ranges::all_of(job.variants, [&](const RankSchedules& schedules) {
      for (int rank = 0; rank < job.size(); ++rank) {
        if (!matches(schedules[rank], rank)) return false;
      }
      return true;
    });
  };
  const auto isAllPairs = [&](const Schedule& schedule, int rank) {
    const auto shapeOf = [&](const Schedule& each) {
      return matchAllPairs(each, job.collective, job.size(), rank, job.root);
    };
    // The kernels add alike on all channels.
    const auto shape = shapeOf(schedule);
    const auto first = shapeOf(job.variants[0][rank]);
    return shape && first && shape->sourcePlaces == first->sourcePlaces;
  };
  const auto isTransfers = [&](const Schedule& schedule, int /*rank*/) {
    return isMadeOfTransfers(schedule, job.collective);
  };
  if (holdsForAll(isAllPairs)) return Lowering::allPairs;
  return holdsForAll(isTransfers) ? Lowering::transfers : Lowering::none;
}

Analysis analyse(const ScheduleSource& source, int variants, Collective collective, int root,
                 const RankOrder& placement) {
  const size_t ranks = placement.ranks().size();
  // Lanes that hand over may run a tree between the nodes, whose top has less to do than the rest.
  if (!info(collective).rooted && handOverFifosOf(source(0, root)) > 0)
    root = placement.ranksOn(placement.nodes() / 2)[0];
  const Schedule ofRoot = source(0, root);
  // A root may have far more to do than the others, so the rank after it stands for them.
  const size_t operands = operandsOf(source(0, static_cast<int>((root + 1) % ranks)));
  const bool follows = operands <= kFewOperands || operands * ranks <= kMostOperandsFollowed;
  Analyser analyser(source, variants, root, placement);
  for (int variant = 0; variant < variants; ++variant) {
    follows ? analyser.follow(variant) : analyser.sample(variant, variant == 0 ? ofRoot : source(variant, root));
  }
  Analysis analysis = analyser.finish();
  analysis.form = ofRoot.form;
  analysis.allPairs = matchAllPairs(ofRoot, collective, static_cast<int>(ranks), root, root).value_or(AllPairsShape());
  return analysis;
}

}  // namespace tutti
