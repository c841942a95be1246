#include "plan/planner.h"

#include <fmt/format.h>

#include <utility>

#include "algo/transfers.h"
#include "base/error.h"
#include "base/text.h"
#include "exec/program.h"
#include "plan/selection.h"
#include "plan/slicing.h"

namespace tutti {
namespace {

// Beyond this, a link to and from every peer takes more memory than it is worth.
constexpr int kMostRanksForAllPairs = 16;
// Over a network each of those links is also a connection to poll.
constexpr int kMostRanksForAllPairsOverNetwork = 8;

bool isTransfer(Collective collective) { return collective == Collective::send || collective == Collective::recv; }

Graph graphOf(Lowering lowering) {
  if (lowering == Lowering::none) return Graph::somePairs;
  return lowering == Lowering::allPairs ? Graph::allPairs : Graph::onDemand;
}

Lowering loweringOf(Graph graph) {
  if (graph == Graph::allPairs) return Lowering::allPairs;
  return graph == Graph::onDemand ? Lowering::transfers : Lowering::none;
}

// A Send is costed as part of a shift, in which the rank also receives as much. The cost model adds the hop, which
// depends on the peer.
Analysis analysisOfShift() {
  return {.buffers = {1, 1}, .slots = {1, 1}, .lanes = kTransferLanes, .wireChunks = 1, .messages = 1};
}

}  // namespace

int Plan::linkGroup(Collective collective) const {
  if (lowering == Lowering::transfers)
    return isTransfer(collective) ? link_groups::kSendRecv : link_groups::kCollectiveTransfers;
  return lowering == Lowering::allPairs ? link_groups::kAllPairs : algorithm->linkGroup;
}

Planner::Planner(const ClusterTopology& topology, const Settings& settings, const Tuning& tuning,
                 std::vector<ScheduleFile> files)
    : topology_(topology),
      routing_(topology, settings),
      costModel_(topology, routing_),
      constraints_(settings),
      tuningFingerprint_(tuning.fingerprint()),
      files_(std::move(files)) {
  if (const std::string why = whyNotAllPairs(Protocol::simple); constraints_.needsRankOrder() && !why.empty())
    throw Error(ncclInvalidUsage, fmt::format("TUTTI_DETERMINISTIC=1 needs Direct, but {}.", why));
  // Options point to the entries, which therefore must not move.
  algorithms_.reserve(algorithms().size() + files_.size());
  for (const Algorithm& row : algorithms())
    algorithms_.push_back({row, link_groups::kFirstAlgorithm + static_cast<int>(algorithms_.size())});
  for (const ScheduleFile& file : files_) {
    if (file.schedule.size() == topology.ranks()) addFile(file);
  }
  for (const ScheduleFile& file : files_) {
    const auto servesTheSame = [&](const ScheduleFile& other) {
      return other.schedule.size() == topology.ranks() && other.schedule.collective == file.schedule.collective;
    };
    if (std::ranges::any_of(files_, servesTheSame)) continue;
    fileComplaints_[file.schedule.collective] =
        fmt::format("TUTTI_SCHEDULE_FILE is for {}, so this communicator of {} uses the built-in algorithms.",
                    file.schedule.purpose(), topology.ranks());
  }
  if (tuning.jobs.empty()) return;  // Describing the job goes through all its ranks.
  if (const auto job = tuning.jobs.find(describeJob(topology, routing_)); job != tuning.jobs.end())
    measured_ = job->second;
}

void Planner::addFile(const ScheduleFile& file) {
  const Collective collective = file.schedule.collective;
  const AlgorithmEntry& entry = algorithms_.emplace_back(
      AlgorithmEntry{{.name = "Custom", .collectives = {collective}, .graph = graphOf(file.lowering)},
                     link_groups::kFirstAlgorithm + static_cast<int>(algorithms_.size()),
                     &file});
  OptionSet& set = fileOptions_.emplace_back(OptionSet{optionsOf(entry)});
  // Where the all-pairs kernels lack a protocol, a file can still have it from the general kernel.
  for (Option& option : set.options) {
    if (option.lowering == Lowering::allPairs && !whyNotAllPairs(option.protocol).empty())
      option.lowering = Lowering::none;
  }
  set.exclude(true, [&](const Option& option) { return whyImpossible(option, collective); });
  if (!set.anyRemains()) {
    throw Error(ncclInvalidUsage, fmt::format("TUTTI_SCHEDULE_FILE is refused. {} cannot run here: {}.", file.entry,
                                              whyImpossible(set.options.back(), collective)));
  }
  applyProtocolRules(set, collective);
  set.narrow(false, [&](const Option& option) {
    return option.lowering == file.lowering ? "" : whyNotAllPairs(option.protocol);
  });
  if (!set.complaint.empty()) fileComplaints_[collective] = set.complaint;
}

std::vector<Option> Planner::optionsOf(const AlgorithmEntry& algorithm) const {
  std::vector<Option> options;
  for (const Protocol protocol : kProtocols) {
    if (algorithm.row.protocols.contains(protocol))
      options.push_back({&algorithm, protocol, loweringOf(algorithm.row.graph)});
  }
  return options;
}

OptionSet& Planner::builtInOptions(Collective collective) const {
  if (const auto known = builtInOptions_.find(collective); known != builtInOptions_.end()) return known->second;
  OptionSet set;
  for (const AlgorithmEntry& algorithm : algorithms_) {
    if (algorithm.file == nullptr && algorithm.row.serves(collective, topology_.ranks()))
      std::ranges::copy(optionsOf(algorithm), std::back_inserter(set.options));
  }
  // One rank's only option is a copy, whatever the settings say.
  if (set.options.size() > 1) {
    set.exclude(true, [&](const Option& option) { return whyImpossible(option, collective); });
    constraints_.applyToAlgorithms(set, collective);
    applyProtocolRules(set, collective);
    set.narrow(false, [&](const Option& option) { return whyUnwise(option); });
  }
  return builtInOptions_[collective] = std::move(set);
}

// Only Direct adds all terms of a sum in one step, so it is taken even where it is slow, unless a setting excludes it.
const OptionSet& Planner::optionsThatRoundOnce(Collective collective) const {
  if (const auto known = optionsThatRoundOnce_.find(collective); known != optionsThatRoundOnce_.end())
    return known->second;
  const OptionSet& usual = builtInOptions(collective);
  OptionSet set;
  for (const Option& option : usual.options) {
    if (option.lowering == Lowering::allPairs && option.mayBeMeasured())
      set.options.push_back({option.algorithm, option.protocol, option.lowering});
  }
  if (const std::string why = whyNotAllPairs(Protocol::simple);
      !why.empty() && !constraints_.namesAlgorithms(collective)) {
    throw Error(ncclInvalidUsage,
                fmt::format("A sum of 8-bit floats needs Direct in order to be rounded once, but {}. Use a wider type, "
                            "or accept a rounding at each rank with NCCL_ALGO=^Direct.",
                            why));
  }
  return optionsThatRoundOnce_[collective] = set.options.empty() ? usual : set;
}

// LL128 is used where it may give wrong data only if NCCL_PROTO asks for it.
void Planner::applyProtocolRules(OptionSet& set, Collective collective) const {
  if (constraints_.applyToProtocols(set, collective)) return;
  const std::string hazard = topology_.findPairWithoutWholeLines();
  set.narrow(true, [&](const Option& option) { return option.protocol == Protocol::ll128 ? hazard : ""; });
}

std::string Planner::whyNotAllPairs(Protocol protocol) const {
  if (!kAllPairsProtocols.contains(protocol)) return fmt::format("the all-pairs kernels have no {}", nameOf(protocol));
  if (topology_.backend() == Backend::cuda && topology_.ranks() > kMaxAllPairsRanksOnGpus)
    return fmt::format("on GPUs Direct serves at most {} ranks", kMaxAllPairsRanksOnGpus);
  return topology_.usesNetwork() && protocol != Protocol::simple ? "over a network Direct has only Simple" : "";
}

std::string Planner::whyImpossible(const Option& option, Collective collective) const {
  if (option.lowering != Lowering::none)
    return option.lowering == Lowering::allPairs ? whyNotAllPairs(option.protocol) : "";
  if (std::string why = option.algorithm->row.whyNot(routing_.graphs(), collective); !why.empty()) return why;
  const LinkFormat format = routing_.linkGroup(option.algorithm->linkGroup).format;
  // The shortest call has the widest messages.
  const Analysis& analysis =
      analysisOf(*option.algorithm, collective, chooseAggregation(1, format, option.protocol, topology_.ranks()));
  for (const Analysis* each : {&analysis, &analysisOf(*option.algorithm, collective, 1)}) {
    if (!each->beyondLimits.empty()) return std::string(asClause(each->beyondLimits));
  }
  if (sliceCapacity(format, option.protocol, analysis.form) > 0) return "";
  return fmt::format("a message of {} chunks does not fit a slot under {}, unless NCCL_BUFFSIZE is larger",
                     analysis.form.widestMessage, nameOf(option.protocol));
}

std::string Planner::whyUnwise(const Option& option) const {
  if (option.algorithm->row.graph == Graph::tree && routing_.graphs().treeNodes() == 1)
    return "on one node the tree is a chain, which is no shorter than the ring";
  if (option.lowering != Lowering::allPairs) return "";
  // Where ranks share a node's memory, a ring crosses the network once for all of them, and Direct once for each.
  if (topology_.usesNetwork() &&
      (topology_.isOnGpus() || topology_.ranks() > kMostRanksForAllPairsOverNetwork || topology_.usesMappedLinks()))
    return "some ranks are joined only by a network";
  if (topology_.ranks() > kMostRanksForAllPairs)
    return fmt::format("beyond {} ranks, links between all pairs take too much memory", kMostRanksForAllPairs);
  return "";
}

const Analysis& Planner::analysisOf(const AlgorithmEntry& algorithm, Collective collective, int aggregation) const {
  if (!algorithm.row.aggregates) aggregation = INT_MAX;
  const AnalysisKey key(&algorithm, collective, aggregation);
  if (const auto known = analyses_.find(key); known != analyses_.end()) return known->second;
  const ChannelGraphs& graphs = routing_.graphs();
  if (isTransfer(collective)) return analyses_[key] = analysisOfShift();
  // The searched orders of one graph differ only within the nodes, so the first stands for all.
  const int orders = graphs.orders(algorithm.row.graph);
  const int root = algorithm.file != nullptr ? algorithm.file->schedule.root : 0;
  const auto source = [&](int variant, int rank) {
    return algorithm.schedule({graphs, collective, rank, root, variant * orders, aggregation});
  };
  Analysis analysis = analyse(source, algorithm.variants(graphs) / orders, collective, root, graphs.placement());
  // A file of that shape is taken to be a ring or a tree, so that it costs what those do.
  if (algorithm.file == nullptr)
    analysis.isChain = algorithm.row.graph == Graph::ring || algorithm.row.graph == Graph::tree;
  return analyses_[key] = analysis;
}

Plan Planner::cost(const Option& option, const PlanRequest& call) const {
  const CostQuery query{call, option.lowering, option.protocol};
  Plan plan{option.algorithm, option.protocol, option.lowering};
  const auto at = [&](int aggregation) {
    plan.aggregation = aggregation;
    plan.estimate = costModel_.estimate(query, analysisOf(*option.algorithm, call.collective, aggregation));
    return plan;
  };
  if (!option.algorithm->row.aggregates) return at(INT_MAX);
  // Without blocks there is nothing to fit into a slot, and the schedule has only its two ends.
  if (!info(call.collective).chunksAreBlocks()) return std::ranges::min(at(INT_MAX), at(1), {}, &Plan::micros);
  const size_t channelBytes = divideUp(call.blockBytes, costModel_.channelsFor(query, 1));
  const LinkFormat format = routing_.linkGroup(plan.linkGroup(call.collective)).format;
  return at(chooseAggregation(channelBytes, format, option.protocol, topology_.ranks()));
}

std::optional<double> Planner::measured(const Option& option, const PlanRequest& call) const {
  const auto table = measured_.find(call.collective);
  if (table == measured_.end() || !option.mayBeMeasured()) return std::nullopt;
  return interpolate(table->second, {std::string(option.algorithm->label()), option.protocol}, call.blockBytes);
}

// A call that some file fits has no built-in algorithm, unless `tutti tune` has timed that file against them.
template <class Visit>
void Planner::forEachOption(const PlanRequest& call, Visit visit) const {
  const Collective collective = call.collective;
  const size_t bytes = call.blockBytes * info(collective).blocks(topology_.ranks());
  bool hasFile = false;
  bool hasMeasuredFile = false;
  for (const OptionSet& set : fileOptions_) {
    if (!set.options[0].algorithm->file->fits(collective, call.root, bytes)) continue;
    hasFile = true;
    for (const Option& option : set.options) {
      hasMeasuredFile |= measured(option, call).has_value();
      visit(option);
    }
  }
  if (hasFile && !hasMeasuredFile) return;
  for (const Option& option : (call.roundsOnce ? optionsThatRoundOnce(collective) : builtInOptions(collective)).options)
    visit(option);
}

// A selection overrules advice, such as that against Tree on one node, but only if it leaves nothing better.
std::optional<Plan> Planner::planSelected(const PlanRequest& call) const {
  std::optional<Plan> best;
  std::string obstacle = "it names none of the algorithms that Tutti has for that";
  const auto consider = [&](const Option& option, bool isAllowed) {
    if ((call.constraints.selection & selectionOf(*option.algorithm, option.protocol)) == 0) return;
    if (option.exclusion && option.exclusion->isHard) obstacle = option.exclusion->reason;
    if (!isAllowed) return;
    const Plan candidate = cost(option, call);
    if (!best || candidate.micros() < best->micros()) best = candidate;
  };
  forEachOption(call, [&](const Option& option) { consider(option, !option.exclusion); });
  if (best) return best;
  for (const Option& option : builtInOptions(call.collective).options) consider(option, option.mayBeMeasured());
  // One rank only copies. And NCCL has no algorithms for the pairwise collectives, so its names say nothing of them.
  if (best || !call.constraints.isForced || topology_.ranks() == 1 || info(call.collective).pairwise) return best;
  throw Error(ncclInvalidArgument,
              fmt::format("config.algSelection cannot run this {}: {}. With forceAlgSelection = 0, Tutti would choose.",
                          info(call.collective).name, obstacle));
}

Plan Planner::plan(const PlanRequest& call) const {
  const std::scoped_lock lock(mutex_);
  if (const std::optional<Plan> selected = call.constraints.selection != 0 ? planSelected(call) : std::nullopt)
    return *selected;
  const Option* fastest = nullptr;
  double least = 0;
  forEachOption(call, [&](const Option& option) {
    const std::optional<double> time = measured(option, call);
    if (!time || (fastest != nullptr && *time >= least)) return;
    fastest = &option;
    least = *time;
  });
  if (fastest != nullptr) return cost(*fastest, call);

  Plan best;
  forEachOption(call, [&](const Option& option) {
    if (option.exclusion) return;
    const Plan candidate = cost(option, call);
    // A tie goes to the plan that registered buffers would make faster.
    const bool winsTie =
        candidate.micros() == best.micros() && option.lowering == Lowering::allPairs &&
        mayUseZeroCopy(analysisOf(*option.algorithm, call.collective, INT_MAX).allPairs.shots, option.protocol);
    if (best.algorithm == nullptr || winsTie || candidate.micros() < best.micros()) best = candidate;
  });
  return best;
}

std::vector<Plan> Planner::allowedPlans(const PlanRequest& call) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Plan> plans;
  forEachOption(call, [&](const Option& option) {
    if (!option.exclusion) plans.push_back(cost(option, call));
  });
  return plans;
}

std::vector<Planner::Candidate> Planner::candidates(const PlanRequest& call) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Candidate> all;
  forEachOption(call, [&](const Option& option) {
    const bool hasSchedule =
        !option.exclusion || option.algorithm->row.whyNot(routing_.graphs(), call.collective).empty();
    const Plan plan = hasSchedule ? cost(option, call) : Plan{option.algorithm, option.protocol, option.lowering};
    all.push_back({plan, option.exclusion, measured(option, call)});
  });
  return all;
}

Plan Planner::planLocalCopy(size_t bytes) const {
  const auto local = std::ranges::find(algorithms_, 1, [](const AlgorithmEntry& each) { return each.row.mostRanks; });
  return {.algorithm = &*local,
          .estimate =
              costModel_.estimate({{Collective::send, bytes}, Lowering::none, Protocol::simple}, {.buffers = {1, 1}})};
}

ScheduleForm Planner::formOf(const Plan& plan, Collective collective) const {
  const std::scoped_lock lock(mutex_);
  return analysisOf(*plan.algorithm, collective, plan.aggregation).form;
}

std::vector<Schedule> Planner::schedulesOf(const Plan& plan, Collective collective, int rank, int root) const {
  const ChannelGraphs& graphs = routing_.graphs();
  std::vector<Schedule> variants(std::min(routing_.channels(), plan.algorithm->variants(graphs)));
  for (int channel = 0; channel < std::ssize(variants); ++channel)
    variants[channel] = plan.algorithm->schedule({graphs, collective, rank, root, channel, plan.aggregation});
  return variants;
}

std::vector<Planner::OutgoingLink> Planner::outgoingLinks(const Plan& plan, Collective collective, int rank,
                                                          int root) const {
  LinkChannels found;
  addLinkChannels(found, schedulesOf(plan, collective, rank, root), plan.estimate.channels);
  std::vector<OutgoingLink> links;
  for (const auto& [end, channels] : found) {
    const auto [peer, sends] = end;
    if (!sends || peer == rank) continue;
    const bool isInRounds = plan.linkGroup(collective) == link_groups::kCollectiveTransfers;
    const int first = isInRounds ? routing_.channelsOfRound(roundOf(rank, peer, topology_.ranks())).first() : 0;
    for (const int channel : channels.list())
      links.push_back({{plan.linkGroup(collective), peer, true}, first + channel});
  }
  return links;
}

std::string Planner::describeOptions() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  const auto add = [&](const OptionSet& set) {
    for (const Option& option : set.options) {
      // Advice can be overruled by a measurement, and by a sum of 8-bit floats.
      const bool isPossible =
          !option.exclusion || (option.mayBeMeasured() && (isTuned() || option.lowering == Lowering::allPairs));
      text += !option.exclusion ? 'y' : isPossible ? 'm' : 'n';
    }
  };
  for (size_t index = 0; index < kCollectives.size(); ++index) add(builtInOptions(static_cast<Collective>(index)));
  std::ranges::for_each(fileOptions_, add);
  return text;
}

std::string Planner::scheduleFingerprint() const {
  std::vector<std::string> parts;
  for (const AlgorithmEntry& algorithm : algorithms_) {
    if (algorithm.file != nullptr) parts.push_back(algorithm.file->fingerprint());
  }
  return parts.empty() ? "none for this number of ranks" : fmt::to_string(fmt::join(parts, ", "));
}

std::string Planner::takeComplaint(Collective collective) {
  const std::scoped_lock lock(mutex_);
  OptionSet& set = builtInOptions(collective);
  if (const auto ofFiles = fileComplaints_.extract(collective)) set.complain(ofFiles.mapped());
  return std::exchange(set.complaint, {});
}

}  // namespace tutti
