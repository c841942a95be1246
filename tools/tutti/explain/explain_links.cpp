// The links of a plan, each with the transport and the NICs that the job's map gives it.
#include <map>
#include <set>
#include <tuple>

#include "tutti/explain/explanation.h"

namespace tutti::cli {
namespace {

constexpr int kMostRanksListed = 64;

using Pairs = std::vector<std::pair<int, int>>;

// Who sends to whom on a channel, of the senders below `senders`. The root is rank 0.
Pairs pairsOf(const ChannelGraphs& layout, Collective collective, Algorithm algorithm, int channel, int senders) {
  const int ranks = layout.ranks();
  Pairs pairs;
  const auto add = [&](int from, int to) {
    if (from < senders && to != from && to != Tree::kNone) pairs.emplace_back(from, to);
  };
  if (algorithm == Algorithm::ring) {
    const std::vector<int> ring = layout.ring(channel);
    for (int at = 0; at < ranks; ++at) add(ring[at], ring[(at + 1) % ranks]);
  } else if (algorithm == Algorithm::tree) {
    const Tree tree = layout.tree(channel);
    for (int rank = 0; rank < ranks; ++rank) {
      if (tree.parent(rank) == Tree::kNone) continue;
      add(rank, tree.parent(rank));
      add(tree.parent(rank), rank);
    }
  } else if (collective == Collective::send) {
    for (int rank = 0; rank < senders; ++rank) add(rank, (rank + 1) % ranks);
  } else {
    const CollectiveInfo& about = info(collective);
    for (int from = 0; from < senders; ++from) {
      for (int to = 0; to < std::min(ranks, 2 * senders); ++to) {
        if (!about.pairwise || (about.input.heldBy(from, 0) && about.output.heldBy(to, 0))) add(from, to);
      }
    }
  }
  return pairs;
}

Pairs pairsOf(const JobSchedule& schedule, int senders) {
  std::set<std::pair<int, int>> pairs;
  for (int from = 0; from < senders; ++from) {
    for (const Lane& lane : schedule.ranks[from].lanes) {
      for (const Step& step : lane.steps) {
        for (const Place& to : step.destinations) {
          if (to.isPeer()) pairs.emplace(from, to.rank);
        }
      }
    }
  }
  return {pairs.begin(), pairs.end()};
}

Traffic trafficOf(Algorithm algorithm) {
  if (algorithm == Algorithm::ring) return Traffic::ring;
  return algorithm == Algorithm::tree ? Traffic::tree : Traffic::exchange;
}

void describeNetwork(ExplainedLink& link, const ImaginedJob& job, const Settings& settings, Traffic traffic,
                     int channel) {
  const ChannelSet only = ChannelSet::range(channel, 1);
  const LinkRoute sending = job.map.route(link.from, {traffic, link.to, true}, only);
  const LinkRoute receiving = job.map.route(link.to, {traffic, link.from, false}, only);
  const topo::NodeTopology& topology = job.map.topologyOf(link.from);
  link.transport = job.isRdma ? "NET/IB" : "NET/Socket";
  if (topology.nics.empty()) return;
  link.fromNic = topology.nics[sending.nics[0]];
  link.toNic = job.map.topologyOf(link.to).nics[receiving.nics[0]];
  if (!topology.trivial) link.path = nameOf(topology.ranks[job.map.localRank(link.from)].nics[sending.nics[0]].type);
  if (job.isRdma && job.gpus > 0 && sending.allowsGpuDirect && settings.enabled("NCCL_IB_CUDA_SUPPORT") &&
      settings.integer("NCCL_NET_GDR_READ") != 0) {
    link.transport += "/GDRDMA";
  }
}

ExplainedLink describe(int from, int to, const ImaginedJob& job, const Settings& settings, Traffic traffic,
                       int channel) {
  ExplainedLink link{from, to};
  switch (job.map.transport(from, to)) {
    case Transport::p2pDirect: link.transport = "P2P/direct pointer"; break;
    case Transport::p2pIpc: link.transport = "P2P/IPC"; break;
    case Transport::shm: link.transport = "SHM"; break;
    case Transport::network: describeNetwork(link, job, settings, traffic, channel); return link;
  }
  const topo::NodeTopology& topology = job.map.topologyOf(from);
  if (!topology.trivial) link.path = nameOf(topology.ranks[job.map.localRank(from)].peers[job.map.localRank(to)].type);
  return link;
}

}  // namespace

ExplainedLinks linksOf(const ImaginedJob& job, const Planner& planner, const Settings& settings, Collective collective,
                       const Plan& plan) {
  ExplainedLinks links{.complete = job.ranks() <= kMostRanksListed};
  const int senders =
      links.complete ? job.ranks() : std::min<int>(kMostRanksListed, job.map.peerTable().nodes[0].size());
  std::map<std::tuple<int, int, std::string, std::string>, ExplainedLink> alike;
  for (int nth = 0; nth < plan.channels; ++nth) {
    const bool isCustom = plan.algorithm == Algorithm::custom;
    for (const auto& [from, to] : isCustom ? pairsOf(*planner.custom(), senders)
                                           : pairsOf(job.map.layout(), collective, plan.algorithm, nth, senders)) {
      const int channel =
          nth +
          (info(collective).pairwise && !isCustom ? planner.channelsOfRound(wrap(to - from, job.ranks())).first() : 0);
      const ExplainedLink link = describe(from, to, job, settings, trafficOf(plan.algorithm), channel);
      alike.try_emplace({from, to, link.fromNic, link.toNic}, link).first->second.channels.push_back(channel);
    }
  }
  for (auto& [ends, link] : alike) links.list.push_back(std::move(link));
  return links;
}

}  // namespace tutti::cli
