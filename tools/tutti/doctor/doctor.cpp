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

std::vector<Variant> allVariants() {
  std::vector<Variant> variants;
  for (const Algorithm algorithm : kAlgorithms) {
    for (const Protocol protocol : kProtocols) {
      if (!serves(algorithm, Collective::allReduce, 2) || !runsUnder(algorithm, protocol)) continue;
      variants.push_back({wordOf(algorithm), tutti::nameOf(algorithm), tutti::nameOf(protocol), !isDirect(algorithm)});
    }
  }
  return variants;
}

// Every process takes the same walk. Only the first prints.
class Walk {
 public:
  Walk(perf::Peers& peers, const Options& options)
      : options_(options), isFirst_(peers.rank() == 0), cluster_(peers, options), report_(isFirst_ && !options.json) {
    standard_.share = options.leastPercent / 100.0;
    if (options.lineGigabits) standard_.lineRate = *options.lineGigabits / 8;
  }

  const Report& run() {
    take(1, "the environment", &Walk::checkEnvironment);
    // The promise serves step 4 too.
    if (wants(2) || wants(4)) ofTopology_ = cluster_.examine(2);
    take(2, "within each node", &Walk::checkNodes);
    take(3, "pairs of nodes", &Walk::checkPairs);
    take(4, "all ranks", &Walk::checkAll);
    report_.printVerdict();
    return report_;
  }

 private:
  // The other steps rest on the first.
  bool wants(int step) const { return step == 1 || std::ranges::count(options_.steps, step) > 0; }

  void take(int step, const char* title, void (Walk::*check)()) {
    if (!wants(step)) return;
    report_.beginStep(step, title);
    (this->*check)();
    report_.endStep(cluster_.nodes().size());
  }

  // Runs Tutti, and then NCCL on the parties that have it.
  std::vector<Result> probe(const std::vector<Party>& parties, const Variant* variant = nullptr) {
    std::map<std::string, std::string> variables;
    if (variant != nullptr) variables = {{"NCCL_ALGO", variant->word}, {"NCCL_PROTO", variant->protocol}};
    std::vector<Outcome> ours = cluster_.probe(parties, false, variant == nullptr, variables);
    std::vector<Result> results(parties.size());
    std::vector<Party> equipped;
    std::vector<Result*> theirResults;
    for (size_t i = 0; i < parties.size(); ++i) {
      for (const Node* node : parties[i]) results[i].nodes.emplace_back(*node).facts.findings.clear();
      results[i].tutti = std::move(ours[i]);
      const auto hasNccl = [&](const Node* node) {
        return !node->facts.nccl.empty() && (variant == nullptr || !ncclFailsWithin_.contains(node));
      };
      if ((variant != nullptr && !variant->isForNccl) || !std::ranges::all_of(parties[i], hasNccl)) continue;
      equipped.push_back(parties[i]);
      theirResults.push_back(&results[i]);
    }
    std::vector<Outcome> theirs = cluster_.probe(equipped, true, variant == nullptr, variables);
    for (size_t i = 0; i < theirs.size(); ++i) theirResults[i]->nccl = std::move(theirs[i]);
    return results;
  }

  std::unique_ptr<perf::ProgressLine> showProgress(size_t done, size_t total, std::string_view activity) const {
    return isFirst_ ? std::make_unique<perf::ProgressLine>(done, total, activity) : nullptr;
  }

  void checkEnvironment() {
    report_.add(cluster_.examine(1));
    report_.add(judgeLikeness(cluster_.nodes()));
  }

  void checkNodes() {
    report_.add(ofTopology_);
    std::vector<Party> parties;
    for (const Node& node : cluster_.nodes()) {
      if (node.facts.engine != Engine::none) parties.push_back({&node});
    }
    if (parties.empty()) return report_.add({{Grade::skip, "node-bandwidth", "Tutti runs on no node."}});
    const std::vector<Result> results = probe(parties);
    // What does not even run would only fail again under each algorithm, perhaps after a long wait.
    Party running;
    for (size_t i = 0; i < results.size(); ++i) {
      const Result& result = results[i];
      report_.record(result);
      report_.add(judgeNode(result, standard_));
      if (result.tutti.failure.empty()) running.push_back(parties[i][0]);
      if (result.nccl && !result.nccl->failure.empty()) ncclFailsWithin_.insert(parties[i][0]);
    }
    checkVariants(running);
  }

  void checkVariants(const Party& nodes) {
    const std::vector<Variant> variants = allVariants();
    std::map<const Node*, std::vector<std::pair<Variant, Result>>> ofNode;
    size_t done = 0;
    for (const Variant& variant : variants) {
      const auto progress = showProgress(done++, variants.size(), variant.word + " with " + variant.protocol);
      std::vector<Party> parties;
      for (const Node* node : nodes) {
        // PCIe may tear LL128's lines, so neither library chooses it there.
        const bool isUnsafe = variant.protocol == "LL128" && node->facts.engine == Engine::cuda &&
                              node->facts.gpus.size() > 1 && !node->facts.isNvlinked;
        if (!isUnsafe) parties.push_back({node});
      }
      const std::vector<Result> results = probe(parties, &variant);
      for (size_t i = 0; i < results.size(); ++i) ofNode[parties[i][0]].emplace_back(variant, results[i]);
    }
    for (const Node* node : nodes) report_.add(judgeVariants(ofNode[node]));
  }

  // The nodes that can take part in a job of several, or none if fewer than two can.
  Party findMembers(const char* check) {
    Party members;
    for (const Node& node : cluster_.nodes()) {
      if (node.facts.engine != Engine::none && node.facts.isReachable) {
        members.push_back(&node);
      } else if (cluster_.nodes().size() > 1) {
        report_.add({{Grade::skip, check, "Left out, for a failure in step 1.", "", {node.facts.name}}});
      }
    }
    if (cluster_.nodes().size() == 1) {
      report_.add({{Grade::skip, check, "There is one node. For more, start the doctor by mpirun, srun or torchrun."}});
    }
    return members.size() < 2 ? Party() : members;
  }

  void checkPairs() {
    const Party members = findMembers("pairs");
    if (members.empty()) return;
    const int count = static_cast<int>(members.size());
    const int rounds = std::min(roundsFor(count), options_.rounds);
    std::vector<Result> results;
    for (int round = 0; round < rounds; ++round) {
      const auto progress = showProgress(round, rounds, "a round of pairs");
      std::vector<Party> parties;
      for (const auto& [a, b] : pairsOfRound(count, round)) parties.push_back({members[a], members[b]});
      for (const Result& result : probe(parties)) report_.record(results.emplace_back(result));
    }
    report_.add(judgePairs(results, standard_));
  }

  void checkAll() {
    const Party members = findMembers("bandwidth");
    if (members.empty()) return;
    const Result result = probe({members}).front();
    report_.record(result);
    report_.add(judgeAll(result, standard_));
    report_.add(cluster_.examine(4));
  }

  const Options& options_;
  bool isFirst_;
  Cluster cluster_;
  Report report_;
  Standard standard_;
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
  Walk walk(peers, options);
  const Report& report = walk.run();
  if (options.json && peers.rank() == 0) fmt::print("{}\n", toJson(report));
  std::fflush(stdout);
  const bool isUnwell = report.grade() >= (options.isStrict ? Grade::warn : Grade::fail);
  return peers.leave(isUnwell ? perf::Exit::wrongResult : perf::Exit::success);
}

bool runSubprocess(int argc, char** argv) {
  if (argc != 3 || argv[1] != kSubprocessWord) return false;
  serveSubprocess([task = std::string_view(argv[2])](std::string_view question) {
    if (task == kProbeTask) return encode(carryOut(decode<Order>(question)));
    const auto* examination = std::ranges::find(kExaminations, task, &Examination::check);
    if (examination == kExaminations.end()) perf::fail(perf::Exit::usage, "'{}' is not an errand.", task);
    auto facts = decode<NodeFacts>(question);
    examination->run(facts);
    return encode(facts);
  });
  return true;
}

}  // namespace tutti::doctor
