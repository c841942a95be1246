// The doctor's processes, grouped into nodes, and the probes that they start together.
#pragma once

#include "perf/peers.h"
#include "tutti/doctor/evaluate.h"
#include "tutti/doctor/options.h"

namespace tutti::doctor {

// From the charts of all processes, in their order.
std::vector<Node> groupIntoNodes(const std::vector<NodeFacts>& allFacts);

// Every process makes the same calls in the same order, and gets the same answers.
class Cluster {
 public:
  Cluster(perf::Peers& peers, const Options& options);

  const std::vector<Node>& nodes() const { return nodes_; }

  // Makes that step's examinations on every node.
  Findings examine(int step);

  // Runs one probe on each party at the same time. No node may be in two.
  std::vector<Outcome> probe(const std::vector<NodeGroup>& groups, bool onNccl, bool isTimed,
                             const std::map<std::string, std::string>& variables = {});

 private:
  std::vector<std::string> gather(const std::string& mine);
  void shareFacts();
  Outcome runLocalRanks(const NodeGroup& group, ProbeRequest request) const;

  perf::Peers& peers_;
  const Options& options_;
  NodeFacts mine_;
  std::vector<NodeFacts> allFacts_;  // By process.
  std::vector<Node> nodes_;
};

}  // namespace tutti::doctor
