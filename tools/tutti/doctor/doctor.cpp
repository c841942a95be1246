#include "tutti/doctor/doctor.h"

#include <fmt/format.h>

#include <algorithm>

#include "algo/registry.h"
#include "perf/options.h"
#include "perf/progress.h"
#include "tutti/doctor/cluster.h"
#include "tutti/doctor/encoding.h"
#include "tutti/doctor/examine.h"
#include "tutti/doctor/report.h"

namespace tutti::doctor {
namespace {

// Each has the first of `collectives` that its algorithm serves.
std::vector<Variant> variantsFor(std::initializer_list<Collective> collectives) {
  std::vector<Variant> variants;
  for (const Algorithm& algorithm : algorithms()) {
    const bool isAlsoNccls = algorithm.graph == Graph::ring || algorithm.graph == Graph::tree;
    const auto* served = std::ranges::find_if(collectives, [&](Collective each) { return algorithm.serves(each, 2); });
    for (const Protocol protocol : kProtocols) {
      if (served == collectives.end() || !algorithm.protocols.contains(protocol)) continue;
      variants.push_back({algorithm.name, algorithm.family, tutti::nameOf(protocol), isAlsoNccls, info(*served).name});
    }
  }
  return variants;
}

// LL128 needs 128-byte stores to arrive whole, which PCIe does not guarantee, so neither library uses it there.
bool isUnsafe(const Variant& variant, const Node& node) {
  return variant.protocol == "LL128" && node.facts.backend == Backend::cuda && node.facts.gpus.size() > 1 &&
         !node.facts.isNvlinked;
}

// Runs the four steps. Every process runs the same steps and builds the same report, but only the first prints it.
class Doctor {
 public:
  Doctor(perf::Peers& peers, const Options& options)
      : options_(options), isFirst_(peers.rank() == 0), cluster_(peers, options), report_(isFirst_ && !options.json) {
    thresholds_.share = options.leastPercent / 100.0;
    thresholds_.machine = options.machine;
    if (options.lineGigabits) thresholds_.lineRate = *options.lineGigabits / 8;
  }

  const Report& run() {
    runStep(1, "the environment", &Doctor::checkEnvironment);
    // Step 4 also needs each node's ring bandwidth, which the examination of step 2 computes.
    if (wants(2) || wants(4)) ofTopology_ = cluster_.examine(2);
    runStep(2, "within each node", &Doctor::checkNodes);
    runStep(3, "pairs of nodes", &Doctor::checkPairs);
    runStep(4, "all ranks", &Doctor::checkAll);
    report_.printSummary();
    return report_;
  }

 private:
  // Step 1 always runs, because the other steps need the facts that it gathers.
  bool wants(int step) const { return step == 1 || std::ranges::count(options_.steps, step) > 0; }

  void runStep(int step, const char* title, void (Doctor::*check)()) {
    if (!wants(step)) return;
    report_.beginStep(step, title);
    (this->*check)();
    report_.endStep(cluster_.nodes().size());
  }

  // Probes each group with Tutti, and then with NCCL if all its nodes have it. With a variant, the probe forces that
  // algorithm and protocol, and only checks the results.
  std::vector<Result> probe(const std::vector<NodeGroup>& groups, const Variant* variant = nullptr) {
    ProbeRequest wanted;
    if (variant != nullptr) wanted.variables = {{"NCCL_ALGO", variant->word}, {"NCCL_PROTO", variant->protocol}};
    std::vector<Outcome> ours = cluster_.probe(groups, false, variant == nullptr, wanted);
    std::vector<Result> results(groups.size());
    std::vector<NodeGroup> withNccl;
    std::vector<Result*> theirResults;
    for (size_t i = 0; i < groups.size(); ++i) {
      for (const Node* node : groups[i]) results[i].nodes.emplace_back(*node).facts.findings.clear();
      results[i].tutti = std::move(ours[i]);
      const auto hasNccl = [&](const Node* node) {
        return !node->facts.nccl.empty() && (variant == nullptr || !ncclFailsWithin_.contains(node));
      };
      if ((variant != nullptr && !variant->isForNccl) || !std::ranges::all_of(groups[i], hasNccl)) continue;
      withNccl.push_back(groups[i]);
      theirResults.push_back(&results[i]);
    }
    std::vector<Outcome> theirs = cluster_.probe(withNccl, true, variant == nullptr, wanted);
    for (size_t i = 0; i < theirs.size(); ++i) theirResults[i]->nccl = std::move(theirs[i]);
    return results;
  }

  std::unique_ptr<perf::ProgressLine> showProgress(size_t done, size_t total, std::string_view activity) const {
    return isFirst_ ? std::make_unique<perf::ProgressLine>(done, total, activity) : nullptr;
  }

  void checkEnvironment() {
    report_.add(cluster_.examine(1));
    report_.add(evaluateLikeness(cluster_.nodes()));
  }

  void checkNodes() {
    report_.add(ofTopology_);
    std::vector<NodeGroup> groups;
    for (const Node& node : cluster_.nodes()) {
      if (node.facts.backend != Backend::none) groups.push_back({&node});
    }
    if (groups.empty()) return report_.add({{Grade::skip, "node-bandwidth", "Tutti runs on no node."}});
    const std::vector<Result> results = probe(groups);
    // Nodes on which AllReduce failed are not tried with each algorithm. They would only fail again, perhaps after a
    // long timeout.
    NodeGroup running;
    for (size_t i = 0; i < results.size(); ++i) {
      const Result& result = results[i];
      report_.record(result);
      report_.add(evaluateNode(result, thresholds_));
      if (result.tutti.failure.empty()) running.push_back(groups[i][0]);
      if (result.nccl && !result.nccl->failure.empty()) ncclFailsWithin_.insert(groups[i][0]);
    }
    checkVariants(running);
    for (const Setup setup : {Setup::processes, Setup::threads, Setup::oneGpuEach}) checkSetup(setup, running);
  }

  void checkVariants(const NodeGroup& nodes) {
    const std::vector<Variant> variants = variantsFor({Collective::allReduce});
    std::map<const Node*, std::vector<std::pair<Variant, Result>>> ofNode;
    size_t done = 0;
    for (const Variant& variant : variants) {
      const auto progress = showProgress(done++, variants.size(), variant.word + " with " + variant.protocol);
      std::vector<NodeGroup> groups;
      for (const Node* node : nodes) {
        if (!isUnsafe(variant, *node)) groups.push_back({node});
      }
      const std::vector<Result> results = probe(groups, &variant);
      for (size_t i = 0; i < results.size(); ++i) ofNode[groups[i][0]].emplace_back(variant, results[i]);
    }
    for (const Node* node : nodes) report_.add(evaluateVariants(ofNode[node]));
  }

  void checkSetup(Setup setup, const NodeGroup& nodes) {
    const auto progress = showProgress(static_cast<size_t>(setup), 3, describe(setup));
    ProbeRequest wanted{.setup = setup,
                        .variants = variantsFor({Collective::allReduce, Collective::allGather, Collective::allToAll})};
    std::vector<NodeGroup> groups;
    for (const Node* node : nodes) {
      if (setup == Setup::oneGpuEach && node->facts.backend != Backend::cuda) continue;
      groups.push_back({node});
      std::erase_if(wanted.variants, [&](const Variant& variant) { return isUnsafe(variant, *node); });
    }
    const std::vector<Outcome> outcomes = cluster_.probe(groups, false, false, wanted);
    for (size_t i = 0; i < groups.size(); ++i) report_.add({evaluateSetup(setup, {{*groups[i][0]}, outcomes[i]})});
  }

  // The nodes that can take part in a job of several, or none if fewer than two can.
  NodeGroup findMembers(const char* check) {
    NodeGroup members;
    for (const Node& node : cluster_.nodes()) {
      if (node.facts.backend != Backend::none && node.facts.isReachable) {
        members.push_back(&node);
      } else if (cluster_.nodes().size() > 1) {
        report_.add({{Grade::skip, check, "Left out, for a failure in step 1.", "", {node.facts.name}}});
      }
    }
    if (cluster_.nodes().size() == 1) {
      report_.add({{Grade::skip, check, "There is one node. For more, start the doctor by mpirun, srun or torchrun."}});
    }
    return members.size() < 2 ? NodeGroup() : members;
  }

  void checkPairs() {
    const NodeGroup members = findMembers("pairs");
    if (members.empty()) return;
    const int count = static_cast<int>(members.size());
    const int rounds = std::min(roundsFor(count), options_.rounds);
    std::vector<Result> results;
    for (int round = 0; round < rounds; ++round) {
      const auto progress = showProgress(round, rounds, "a round of pairs");
      std::vector<NodeGroup> groups;
      for (const auto& [a, b] : pairsOfRound(count, round)) groups.push_back({members[a], members[b]});
      for (const Result& result : probe(groups)) report_.record(results.emplace_back(result));
    }
    report_.add(evaluatePairs(results, thresholds_));
  }

  void checkAll() {
    const NodeGroup members = findMembers("bandwidth");
    if (members.empty()) return;
    const Result result = probe({members}).front();
    report_.record(result);
    report_.add(evaluateAll(result, thresholds_));
    report_.add(cluster_.examine(4));
  }

  const Options& options_;
  bool isFirst_;
  Cluster cluster_;
  Report report_;
  Thresholds thresholds_;
  Findings ofTopology_;
  std::set<const Node*> ncclFailsWithin_;
};

// The flags on which the processes must agree.
std::string commandOf(const Options& options) {
  return fmt::format("doctor --steps {} --rounds {} --size {} --expect {} --line-rate {}{}",
                     fmt::join(options.steps, ","), options.rounds, options.mostBytes.value_or(0), options.leastPercent,
                     options.lineGigabits.value_or(0), options.wantsNccl ? "" : " --no-nccl");
}

}  // namespace

perf::Exit run(const Options& options) {
  if (options.mostBytes && *options.mostBytes < 1024) perf::fail(perf::Exit::badSizes, "--size must be 1K or more.");
  perf::Peers peers(perf::detectLaunch(options.launchFlags), commandOf(options), options.timeoutSeconds);
  Doctor instance(peers, options);
  const Report& report = instance.run();
  if (options.json && peers.rank() == 0) fmt::print("{}\n", toJson(report));
  std::fflush(stdout);
  const bool hasFailed = report.grade() >= (options.isStrict ? Grade::warn : Grade::fail);
  return peers.leave(hasFailed ? perf::Exit::wrongResult : perf::Exit::success);
}

bool runSubprocess(int argc, char** argv) {
  if (argc != 3 || argv[1] != kSubprocessWord) return false;
  serveSubprocess([task = std::string_view(argv[2])](std::string_view request) {
    if (task == kProbeTask) return encode(runProbe(decode<ProbeRequest>(request)));
    const auto* examination = std::ranges::find(kExaminations, task, &Examination::check);
    if (examination == kExaminations.end()) perf::fail(perf::Exit::usage, "'{}' is not a task of the doctor.", task);
    auto facts = decode<NodeFacts>(request);
    examination->run(facts);
    return encode(facts);
  });
  return true;
}

}  // namespace tutti::doctor
