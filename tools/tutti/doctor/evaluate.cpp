#include "tutti/doctor/evaluate.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "common/wording.h"
#include "sim/simulator.h"

namespace tutti::doctor {
namespace {

constexpr const char* kTuttiRemedy =
    "Report this to Tutti's developers, with the output of `tutti doctor --json`, and use NCCL here meanwhile.";
constexpr const char* kWrongRemedy =
    "Do not trust this hardware until the cause is known. Look at ACS, the IOMMU and memory errors in step 1, and try "
    "NCCL_P2P_DISABLE=1 and NCCL_NET_GDR_LEVEL=LOC to find the path that corrupts data.";

std::string rateText(double bandwidth) {
  return bandwidth >= 100 ? fmt::format("{:.0f} GB/s", bandwidth) : fmt::format("{:.3g} GB/s", bandwidth);
}

std::string errorOf(const Outcome& outcome) {
  return outcome.failure.empty() ? counted(outcome.wrong, "element") + " came out wrong." : outcome.failure;
}

std::string figuresOf(const Result& result) {
  const Outcome& ours = result.tutti;
  std::string text = fmt::format("{} at {} over {}", rateText(ours.bandwidth), cli::roundedSize(ours.bytes),
                                 fmt::join(ours.transports, ", "));
  if (result.nccl && result.nccl->isOk()) text += fmt::format(" (NCCL: {})", rateText(result.nccl->bandwidth));
  return text;
}

// Adds to a finding about Tutti whether NCCL has the same problem, which tells a fault of Tutti from one of the
// cluster. `enough` is the bandwidth that would have passed.
Finding withNcclComparison(Finding finding, const Result& result, double enough = 0) {
  constexpr double kNoise = 1.1;
  if (!result.nccl || result.nccl->isUnsupported) return finding;
  const Outcome& nccl = *result.nccl;
  const bool isFaster = nccl.bandwidth >= enough && nccl.bandwidth > kNoise * result.tutti.bandwidth;
  if (nccl.isOk() && (!result.tutti.isOk() || isFaster)) {
    finding.text += " NCCL does well here, so the fault is probably Tutti's.";
    finding.remedy = kTuttiRemedy;
  } else {
    finding.text += " NCCL is affected too, so the cause is in the cluster or its settings.";
  }
  return finding;
}

Finding failureFinding(const Result& result, const char* check, const std::string& subject, const char* remedy) {
  const std::string text = fmt::format("{} failed: {}", subject, errorOf(result.tutti));
  return withNcclComparison(
      {Grade::fail, check, text, result.tutti.failure.empty() ? kWrongRemedy : remedy, result.names()}, result);
}

// Adds a finding for a problem that NCCL has and Tutti does not.
void evaluateNccl(const Result& result, const std::string& subject, Findings& findings) {
  if (!result.nccl || !result.tutti.isOk()) return;
  const Outcome& nccl = *result.nccl;
  const char* remedy = "Jobs on NCCL will have this problem too. Run one with NCCL_DEBUG=INFO to see why.";
  if (nccl.isUnsupported) {
    findings.push_back({Grade::skip, "nccl", nccl.failure, "", result.names()});
  } else if (!nccl.isOk()) {
    findings.push_back({nccl.failure.empty() ? Grade::fail : Grade::warn, "nccl",
                        fmt::format("{} works on Tutti, but failed on NCCL: {}", subject, errorOf(nccl)),
                        nccl.failure.empty() ? kWrongRemedy : remedy, result.names()});
  } else if (nccl.uses("NET/Socket") && result.tutti.uses("NET/IB")) {
    findings.push_back({Grade::warn, "nccl", "NCCL falls back to TCP where Tutti uses RDMA.", remedy, result.names()});
  }
}

void evaluateTraits(const std::vector<Node>& nodes, std::map<std::string, std::string> NodeFacts::*traits, Grade grade,
                    const char* remedy, Findings& findings) {
  std::set<std::string> subjects;
  for (const Node& node : nodes) {
    for (const auto& [subject, value] : node.facts.*traits) subjects.insert(subject);
  }
  for (const std::string& subject : subjects) {
    std::map<std::string, std::vector<std::string>> holders;
    for (const Node& node : nodes) {
      const auto own = (node.facts.*traits).find(subject);
      const bool isUnknown = own == (node.facts.*traits).end();
      if (isUnknown && grade == Grade::fail) continue;  // Its examination failed, which is already a finding.
      holders[isUnknown || own->second.empty() ? "none" : own->second].push_back(node.facts.name);
    }
    if (holders.size() < 2) continue;
    const auto usual = std::ranges::max_element(holders, {}, [](const auto& each) { return each.second.size(); });
    for (const auto& [value, names] : holders) {
      if (value == usual->first) continue;
      findings.push_back({grade, "likeness",
                          fmt::format("The nodes differ in {}: {} here, but {} on {}.", subject, value, usual->first,
                                      usual->second.size() == 1 ? usual->second[0] : "most"),
                          remedy, names});
    }
  }
}

bool hasRdma(const Node& node) { return !node.facts.rdmaRates.empty(); }
bool isOnGpus(const Result& result) { return result.nodes[0].facts.backend == Backend::cuda; }

bool fallsBack(const Result& result) {
  return result.tutti.uses("NET/Socket") && std::ranges::any_of(result.nodes, hasRdma);
}

Finding fallBackFinding(const Result& result, const char* check, const std::string& text) {
  const bool isAsked = std::ranges::any_of(result.nodes, [](const Node& node) { return node.facts.declinesRdma; });
  if (isAsked) {
    return {Grade::warn, check, text + " The variables ask for that.", "Unset NCCL_IB_DISABLE and NCCL_NET.",
            result.names()};
  }
  const bool ncclDoesNot = result.nccl && result.nccl->isOk() && !result.nccl->uses("NET/Socket");
  return {Grade::fail, check, text + (result.tutti.warning.empty() ? "" : " The library says: ") + result.tutti.warning,
          ncclDoesNot ? "NCCL does not fall back. If it uses a plugin, as on EFA, Tutti cannot use this network."
                      : "Fix what step 1 says of the RDMA ports and GIDs. NCCL_NET=IB makes a fall-back an error.",
          result.names()};
}

// Adds a finding for each pair's transport: TCP, RDMA or GPUDirect RDMA.
void evaluateTransports(const std::vector<Result>& results, Findings& findings) {
  for (const Result& result : results) {
    const Outcome& ours = result.tutti;
    if (!ours.isOk()) continue;
    if (fallsBack(result)) {
      findings.push_back(fallBackFinding(result, "transport", "Data goes over TCP, although there are RDMA ports."));
    } else if (ours.uses("NET/Socket")) {
      findings.push_back({Grade::pass, "transport", "Data goes over TCP, for lack of RDMA.", "", result.names()});
    } else if (isOnGpus(result) && ours.transports.contains("NET/IB")) {
      findings.push_back({Grade::warn, "transport", "Data goes over RDMA, but some of it is staged in host memory.",
                          "See step 1 on GPUDirect, and in `tutti topo` whether each GPU has a NIC within "
                          "NCCL_NET_GDR_LEVEL.",
                          result.names()});
    } else {
      findings.push_back({Grade::pass, "transport",
                          isOnGpus(result) ? "Data goes over GPUDirect RDMA." : "Data goes over RDMA.", "",
                          result.names()});
    }
  }
}

// Describes a pair that is slow or fails. The finding is about `badNode`, which has the problem with every partner. If
// that is null, it is about the link between the two nodes.
Finding pairFinding(const Result& pair, const Node* badNode, double usual, double enough) {
  const NodeFacts& a = pair.nodes[0].facts;
  const NodeFacts& b = pair.nodes[1].facts;
  const char* check = badNode != nullptr ? "node" : "link";
  const std::string subject = badNode != nullptr ? fmt::format("Every pair with {}", badNode->facts.name)
                                                 : fmt::format("The pair of {} and {}", a.name, b.name);
  Finding finding;
  if (pair.tutti.isOk()) {
    finding = withNcclComparison(
        {Grade::fail, check,
         fmt::format("{} is slow: {}, where others reach {}.", subject, figuresOf(pair), rateText(usual)),
         badNode != nullptr
             ? "Check that node's cables, switch ports, PCIe links and counters, and that nothing else runs on it."
             : "Both do well with other nodes, so check the switches, cables and routes between these two.",
         pair.names()},
        pair, enough);
  } else {
    const std::string ends = fmt::format("{} ({} uses {} {}, and {} {} {})", subject, a.name, a.interface, a.address,
                                         b.name, b.interface, b.address);
    finding = failureFinding(pair, check, ends,
                             "Set NCCL_SOCKET_IFNAME to interfaces that reach each other, and let TCP through the "
                             "firewall on all ports. If RDMA is what fails, try ib_write_bw between the two.");
  }
  if (badNode != nullptr) finding.nodes = {badNode->facts.name};
  return finding;
}

// The total GB/s and the number of a node's fastest NICs, counting at most one for each rank. Slower NICs are assumed
// to serve storage or management.
struct LineRate {
  double rate = 0;
  size_t nics = 0;
};

LineRate lineRateOf(const Node& node, const Thresholds& thresholds) {
  const std::vector<double>& rates = hasRdma(node) ? node.facts.rdmaRates : node.facts.tcpRates;
  const double fastest = rates.empty() ? 0 : std::ranges::max(rates);
  const size_t nics = std::min<size_t>(std::ranges::count(rates, fastest), node.ranks());
  return {thresholds.lineRate.value_or(fastest * static_cast<double>(nics)), nics};
}

// Returns a finding about the first node that sends through fewer NICs than the best-equipped node has.
std::optional<Finding> findIdleNics(const Result& result, const Thresholds& thresholds, const std::string& text) {
  size_t most = 0;
  for (const Node& node : result.nodes) most = std::max(most, lineRateOf(node, thresholds).nics);
  for (const auto& [name, used] : result.tutti.nics) {
    if (used.size() >= most) continue;
    return Finding{Grade::fail,
                   "idle-nics",
                   fmt::format("{} {} sends through only {} of {} NICs: {}.", text, name, used.size(), most,
                               fmt::join(used, ", ")),
                   "Bring up the other ports, and check NCCL_IB_HCA, NCCL_SOCKET_IFNAME and NCCL_MAX_NCHANNELS. "
                   "`tutti topo --nodes 2` shows which NICs the channels take.",
                   {name}};
  }
  return std::nullopt;
}

// Describes a job that reaches too little of the line rate, although it uses every NIC.
Finding lowBandwidthFinding(const Result& result, const std::string& text, double share) {
  if (result.tutti.uses("NET/Socket")) {
    return {Grade::warn, "tcp-speed", text + " That is TCP's speed.",
            "See step 3 for a slow node. One TCP stream seldom fills a fast link: try NCCL_SOCKET_NTHREADS=4 and "
            "NCCL_NSOCKS_PERTHREAD=4, and a larger MTU."};
  }
  const bool isHalf = share > 0.35 && share < 0.55;
  return {isOnGpus(result) ? Grade::fail : Grade::warn, "bandwidth",
          text + (isHalf ? " Every NIC is in use, but at about half its rate." : " Every NIC is in use."),
          "If pairs were faster, the fabric is oversubscribed or congested: see the counters, and try "
          "NCCL_IB_QPS_PER_CONNECTION=4. If not, see PCIe links, ACS and GPUDirect in step 1."};
}

// The bus bandwidth that `tutti simulate` gives for the probe's AllReduce.
double modelledBandwidth(const Result& result, const std::string& machine, int ranks) {
  const SimulationOptions options{{{.machine = machine}, static_cast<int>(result.nodes.size()), ranks}};
  const double micros =
      Simulator(options, Collective::allReduce, {}, Settings()).predictChoice(result.tutti.bytes).timing.micros;
  return static_cast<double>(result.tutti.bytes) / micros / 1000 * 2 * (ranks - 1) / ranks;
}

}  // namespace

int Node::ranks() const {
  int total = 0;
  for (const auto& [process, ranks] : ranksOf) total += ranks;
  return total;
}

std::vector<std::string> Result::names() const {
  std::vector<std::string> all;
  all.reserve(nodes.size());
  for (const Node& node : nodes) all.push_back(node.facts.name);
  return all;
}

Findings evaluateLikeness(const std::vector<Node>& nodes) {
  if (nodes.size() < 2) return {};
  Findings findings;
  evaluateTraits(nodes, &NodeFacts::traits, Grade::warn, "Make the nodes alike: the weakest sets the pace.", findings);
  evaluateTraits(nodes, &NodeFacts::jobSettings, Grade::fail,
                 "Init fails unless all ranks agree on it. mpirun passes a variable on only with -x.", findings);
  if (findings.empty()) findings.push_back({Grade::pass, "likeness", "The nodes are alike."});
  return findings;
}

Findings evaluateNode(const Result& result, const Thresholds& thresholds) {
  const NodeFacts& facts = result.nodes[0].facts;
  if (!result.tutti.isOk()) {
    return {failureFinding(result, "node-bandwidth", "AllReduce within the node",
                           "Fix what step 1 found. Then try NCCL_P2P_DISABLE=1: if that helps, look at ACS and the "
                           "IOMMU. If the node is only slow, allow longer with -T.")};
  }
  Finding finding{Grade::pass, "node-bandwidth", "", "", result.names()};
  const int ranks = std::max(result.nodes[0].ranks(), 2);
  const bool isModelled = !thresholds.machine.empty();
  const double expected = isModelled ? modelledBandwidth(result, thresholds.machine, ranks) : facts.ringBandwidth;
  const double enough = thresholds.share * expected;
  if (expected == 0) {
    const char* where = !isOnGpus(result) ? "on the CPU" : facts.gpus.size() == 1 ? "that share the GPU" : "on GPUs";
    finding.text =
        fmt::format("{} ranks {} reach {}. There is no expected figure for that.", ranks, where, figuresOf(result));
  } else {
    finding.text = fmt::format("{} GPUs reach {}, {:.0f}% of the {} that {}.", ranks, figuresOf(result),
                               100 * result.tutti.bandwidth / expected, rateText(expected),
                               isModelled ? "is modelled" : "the topology allows");
  }
  if (result.tutti.bandwidth < enough) {
    finding.grade = result.tutti.bandwidth < enough / 2 ? Grade::fail : Grade::warn;
    finding.remedy = "See step 1 on NVLinks, PCIe links, ACS and variables, and that nothing else uses the GPUs.";
    finding = withNcclComparison(finding, result, enough);
  }
  Findings findings = {finding};
  if (result.tutti.uses("NET")) {
    findings.push_back(
        {Grade::warn, "transport", "Ranks of one node talk through the network.",
         "Unset NCCL_P2P_DISABLE and NCCL_SHM_DISABLE, and run the node's ranks in one network namespace.",
         result.names()});
  }
  evaluateNccl(result, "AllReduce within the node", findings);
  return findings;
}

Findings evaluateVariants(const std::vector<std::pair<Variant, Result>>& results) {
  if (results.empty()) return {};
  Findings findings;
  std::map<std::string, std::vector<std::string>> passed;
  std::vector<std::string> unavailable;
  int passedOnNccl = 0;
  for (const auto& [variant, result] : results) {
    const std::string name = variant.word + "/" + variant.protocol;
    evaluateNccl(result, name, findings);
    passedOnNccl += result.nccl && result.nccl->isOk() ? 1 : 0;
    if (!result.tutti.isOk()) {
      findings.push_back(failureFinding(result, "algorithms", name,
                                        "Avoid it with NCCL_ALGO or NCCL_PROTO, and see step 1 for the cause."));
    } else if (result.tutti.algorithm != variant.algorithm || result.tutti.protocol != variant.protocol) {
      unavailable.push_back(name);
    } else {
      passed[variant.word].push_back(variant.protocol);
    }
  }
  const std::vector<std::string> names = results[0].second.names();
  std::vector<std::string> list;
  list.reserve(passed.size());
  for (const auto& [word, protocols] : passed) list.push_back(fmt::format("{} ({})", word, fmt::join(protocols, ", ")));
  if (!list.empty()) {
    const std::string ofNccl = passedOnNccl > 0 ? fmt::format(" So do {} of NCCL's.", passedOnNccl) : "";
    findings.push_back({Grade::pass, "algorithms",
                        fmt::format("These give right sums: {}.{}", fmt::join(list, ", "), ofNccl), "", names});
  }
  if (!unavailable.empty()) {
    findings.push_back({Grade::skip, "algorithms",
                        fmt::format("Not available with these settings: {}.", fmt::join(unavailable, ", ")), "",
                        names});
  }
  return findings;
}

Finding evaluateSetup(Setup setup, const Result& result) {
  const Outcome& outcome = result.tutti;
  if (!outcome.isOk()) {
    const std::string subject = outcome.lastVariant.empty() ? "Starting" : outcome.lastVariant;
    return failureFinding(result, "setups", fmt::format("{}, with {},", subject, describe(setup)),
                          "Avoid that setup, or that algorithm by NCCL_ALGO, and report this to Tutti's developers.");
  }
  if (!outcome.fallBack.empty()) {
    return {Grade::warn, "setups", fmt::format("With {}: {}", describe(setup), outcome.fallBack),
            "Let each rank's container use its peers' GPUs, and put the node's ranks in one network namespace.",
            result.names()};
  }
  return {
      Grade::pass, "setups",
      fmt::format("With {}, every algorithm and protocol is right over {}. Registered buffers are too, {} zero copy.",
                  describe(setup), fmt::join(outcome.transports, ", "), outcome.sharesBuffers ? "with" : "without"),
      "", result.names()};
}

Findings evaluatePairs(const std::vector<Result>& results, const Thresholds& thresholds) {
  Findings findings;
  evaluateTransports(results, findings);
  std::vector<double> rates;
  for (const Result& pair : results) {
    if (pair.tutti.isOk()) rates.push_back(pair.tutti.bandwidth);
    evaluateNccl(pair, "AllReduce between two nodes", findings);
  }
  // Pairs are compared with the upper quartile. One slow node among three slows most pairs, so it would lower the
  // median.
  std::ranges::sort(rates);
  const double usual = rates.empty() ? 0 : rates[rates.size() * 3 / 4];
  const double enough = thresholds.share * usual;
  const auto isGood = [&](const Result& pair) { return pair.tutti.isOk() && pair.tutti.bandwidth >= enough; };

  std::set<std::string> goodNodes;
  std::map<std::string, int> pairsWith;
  for (const Result& pair : results) {
    for (const Node& node : pair.nodes) {
      ++pairsWith[node.facts.node];
      if (isGood(pair)) goodNodes.insert(node.facts.node);
    }
  }
  const auto isBadNode = [&](const Node& node) {
    return !goodNodes.empty() && !goodNodes.contains(node.facts.node) && pairsWith[node.facts.node] > 1;
  };
  std::set<std::string> reported;
  for (const Result& pair : results) {
    if (isGood(pair)) continue;
    if (std::ranges::none_of(pair.nodes, isBadNode)) findings.push_back(pairFinding(pair, nullptr, usual, enough));
    for (const Node& node : pair.nodes) {
      if (isBadNode(node) && reported.insert(node.facts.node).second)
        findings.push_back(pairFinding(pair, &node, usual, enough));
    }
  }
  if (const auto good = static_cast<size_t>(std::ranges::count_if(results, isGood)); good == 1) {
    const Result& pair = *std::ranges::find_if(results, isGood);
    findings.push_back({Grade::pass, "pairs", "One pair reaches " + figuresOf(pair) + ".", "", pair.names()});
  } else if (good > 1) {
    findings.push_back({Grade::pass, "pairs",
                        fmt::format("{} of {} pairs reach from {} to {}.", good, results.size(),
                                    rateText(rates[rates.size() - good]), rateText(rates.back()))});
  }
  return findings;
}

Findings evaluateAll(const Result& result, const Thresholds& thresholds) {
  if (!result.tutti.isOk()) {
    return {failureFinding(result, "bandwidth", "AllReduce on all ranks",
                           "Fix what the steps above found. If they found nothing, raise `ulimit -n` and -T.")};
  }
  Findings findings;
  evaluateNccl(result, "AllReduce on all ranks", findings);
  // A ring's bus bandwidth passes through every node's NICs and between its GPUs, so the lower of those two rates is
  // expected. The line rate is that of the best node, so that a node with dead ports cannot lower the expectation.
  double line = 0;
  double ringBandwidth = std::numeric_limits<double>::infinity();
  int ranks = 0;
  for (const Node& node : result.nodes) {
    line = std::max(line, lineRateOf(node, thresholds).rate);
    if (node.facts.ringBandwidth > 0) ringBandwidth = std::min(ringBandwidth, node.facts.ringBandwidth);
    ranks += node.ranks();
  }
  const bool isModelled = !thresholds.machine.empty();
  const double expected =
      isModelled ? modelledBandwidth(result, thresholds.machine, ranks) : std::min(line, ringBandwidth);
  const double share = expected > 0 ? result.tutti.bandwidth / expected : 1;
  const std::string text = fmt::format("{} ranks reach {}", ranks, figuresOf(result)) +
                           (expected == 0 ? ". The line rate is unknown, and --line-rate can give it."
                                          : fmt::format(", {:.0f}% of the {} of {}.", 100 * share,
                                                        isModelled              ? "modelled rate"
                                                        : line <= ringBandwidth ? "line rate"
                                                                                : "rate within a node",
                                                        rateText(expected)));
  Finding finding{Grade::pass, "bandwidth", text};
  if (fallsBack(result)) {
    finding = fallBackFinding(result, "tcp-speed", text + " That is TCP's speed: the RDMA ports are idle.");
  } else if (share < thresholds.share) {
    const std::optional<Finding> idle = findIdleNics(result, thresholds, text);
    finding = idle ? *idle
                   : withNcclComparison(lowBandwidthFinding(result, text, share), result, thresholds.share * expected);
  }
  findings.insert(findings.begin(), finding);
  return findings;
}

// This is the circle method: the last node keeps its place while the others rotate. With an odd count that place is
// empty, and the node paired with it sits the round out.
std::vector<std::pair<int, int>> pairsOfRound(int count, int round) {
  const int circle = roundsFor(count);
  std::vector<std::pair<int, int>> pairs;
  if (circle < count) pairs.emplace_back(round, circle);
  for (int step = 1; 2 * step < circle; ++step) {
    const int a = (round + step) % circle;
    const int b = (round + circle - step) % circle;
    pairs.emplace_back(std::min(a, b), std::max(a, b));
  }
  return pairs;
}

}  // namespace tutti::doctor
