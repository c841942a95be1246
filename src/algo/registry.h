// The catalogue of algorithms and protocols, and the arrangement of ranks that the algorithms are laid over.
#pragma once

#include <array>
#include <vector>

#include "algo/collective.h"
#include "algo/direct.h"
#include "algo/schedule.h"
#include "algo/tree.h"
#include "base/protocol.h"

namespace tutti {

// The last is whatever TUTTI_SCHEDULE_FILE holds.
enum class Algorithm : uint8_t { ring, tree, oneShot, twoShot, pairwise, local, custom };

// Those that are built in.
inline constexpr std::array kAlgorithms = {Algorithm::ring,    Algorithm::tree,     Algorithm::oneShot,
                                           Algorithm::twoShot, Algorithm::pairwise, Algorithm::local};
inline constexpr std::array kAlgorithmNames = {"Ring", "Tree", "Direct", "Direct", "Pairwise", "Local", "Custom"};
constexpr const char* nameOf(Algorithm algorithm) { return kAlgorithmNames[static_cast<int>(algorithm)]; }
constexpr unsigned bitOf(Algorithm algorithm) { return 1U << static_cast<int>(algorithm); }

constexpr Shots shotsOf(Algorithm algorithm) {
  return algorithm == Algorithm::oneShot ? Shots::one : algorithm == Algorithm::twoShot ? Shots::two : Shots::none;
}
constexpr bool isDirect(Algorithm algorithm) { return shotsOf(algorithm) != Shots::none; }
// The word of NCCL_ALGO that selects this algorithm alone.
constexpr const char* wordOf(Algorithm algorithm) {
  return algorithm == Algorithm::oneShot ? "OneShot" : algorithm == Algorithm::twoShot ? "TwoShot" : nameOf(algorithm);
}

bool serves(Algorithm algorithm, Collective collective, int ranks);

// Direct has no LL128: between the sizes that suit LL and those that suit zero copy, there is no room for it.
constexpr bool runsUnder(Algorithm algorithm, Protocol protocol) {
  return algorithm == Algorithm::local ? protocol == Protocol::simple
                                       : !isDirect(algorithm) || protocol != Protocol::ll128;
}

// Zero copy is safe in place only where each byte is read and written by one rank, its owner.
constexpr bool mayUseZeroCopy(Algorithm algorithm, Protocol protocol) {
  return algorithm == Algorithm::twoShot && protocol == Protocol::simple;
}

// Each channel has an *arrangement*: the nodes in order, and the ranks of each in order. A ring runs through the whole
// list, so it crosses between nodes as seldom as it can. The channels take the arrangements in turn.
class ChannelGraphs {
 public:
  ChannelGraphs(std::vector<Nodes> rings, std::vector<Nodes> trees);
  explicit ChannelGraphs(const Nodes& nodes) : ChannelGraphs({nodes}, {nodes}) {}

  int ranks() const { return ranks_; }
  int ringNodes() const { return static_cast<int>(rings_[0].size()); }
  int treeNodes() const { return static_cast<int>(trees_[0].size()); }

  int arrangement(Algorithm algorithm, int channel) const;
  std::vector<int> ring(int channel) const;
  // The first round of the arrangements gets one half of the double tree, and the second round the other.
  Tree tree(int channel) const;

  // Channel c runs the same schedule as channel c % variants.
  int variants(Algorithm algorithm) const;

  Schedule schedule(Algorithm algorithm, Collective collective, int root, int rank, int channel) const;

 private:
  std::vector<Nodes> rings_;
  std::vector<Nodes> trees_;
  int ranks_ = 0;
};

// Ranks 0 to N-1 dealt in order to `nodes` nodes, as evenly as they go.
Nodes evenNodes(int ranks, int nodes);

}  // namespace tutti
