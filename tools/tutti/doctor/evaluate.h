// Turns charts and the outcomes of probes into findings. Nothing here touches a machine.
#pragma once

#include <optional>

#include "tutti/doctor/node_facts.h"
#include "tutti/doctor/probe.h"

namespace tutti::doctor {

struct Node {
  int ranks() const;

  NodeFacts facts;             // Its first process's, with the GPUs of all.
  std::map<int, int> ranksOf;  // For each of its processes, how many ranks that one starts in a probe.
};

using NodeGroup = std::vector<const Node*>;

// How the two libraries fared on some nodes.
struct Result {
  std::vector<std::string> names() const;

  std::vector<Node> nodes;
  Outcome tutti;
  std::optional<Outcome> nccl;
};

// One algorithm under one protocol. `isForNccl` is for those that NCCL has too.
struct Variant {
  std::string word;  // For NCCL_ALGO.
  std::string algorithm;
  std::string protocol;
  bool isForNccl = false;
};

struct Thresholds {
  double share = 0.7;              // Of what is expected, the least that passes.
  std::optional<double> lineRate;  // GB/s of a node, in place of what its ports say.
};

Findings evaluateLikeness(const std::vector<Node>& nodes);
Findings evaluateNode(const Result& result, const Thresholds& thresholds);
Findings evaluateVariants(const std::vector<std::pair<Variant, Result>>& results);
Findings evaluatePairs(const std::vector<Result>& results, const Thresholds& thresholds);
Findings evaluateAll(const Result& result, const Thresholds& thresholds);

// The pairs of one round of a tournament among `count` nodes, in which all have met after `roundsFor(count)`.
std::vector<std::pair<int, int>> pairsOfRound(int count, int round);
inline int roundsFor(int count) { return count - 1 + count % 2; }

}  // namespace tutti::doctor
