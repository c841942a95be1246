// Turns the facts about nodes and the outcomes of probes into findings. These functions are pure, so tests can give
// them the figures of any cluster.
#pragma once

#include <optional>

#include "tutti/doctor/node_facts.h"
#include "tutti/doctor/probe.h"

namespace tutti::doctor {

struct Node {
  int ranks() const;

  NodeFacts facts;             // The facts of its first process, with the GPUs of all its processes.
  std::map<int, int> ranksOf;  // Maps each of its processes to the number of ranks that it starts in a probe.
};

// The nodes that run one probe together.
using NodeGroup = std::vector<const Node*>;

// The outcomes of one probe on a group of nodes, with Tutti and perhaps with NCCL.
struct Result {
  std::vector<std::string> names() const;

  std::vector<Node> nodes;
  Outcome tutti;
  std::optional<Outcome> nccl;
};

struct Thresholds {
  double share = 0.7;              // The fraction of an expected bandwidth that passes.
  std::optional<double> lineRate;  // GB/s of all a node's NICs, in place of what their ports report.
  std::string machine;             // If it is named, its modelled bandwidth is expected in place of the wires' rates.
};

// In order, these evaluate: whether the nodes are alike (step 1), a node's bandwidth, algorithms and setups (step 2),
// the pairs of nodes (step 3), and all ranks together (step 4).
Findings evaluateLikeness(const std::vector<Node>& nodes);
Findings evaluateNode(const Result& result, const Thresholds& thresholds);
Findings evaluateVariants(const std::vector<std::pair<Variant, Result>>& results);
Finding evaluateSetup(Setup setup, const Result& result);
Findings evaluatePairs(const std::vector<Result>& results, const Thresholds& thresholds);
Findings evaluateAll(const Result& result, const Thresholds& thresholds);

// Returns the disjoint pairs of one round of a round-robin schedule among `count` nodes. Every pair occurs once in
// `roundsFor(count)` rounds.
std::vector<std::pair<int, int>> pairsOfRound(int count, int round);
inline int roundsFor(int count) { return count - 1 + count % 2; }

}  // namespace tutti::doctor
