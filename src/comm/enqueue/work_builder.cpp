#include "comm/enqueue/work_builder.h"

#include <algorithm>

#include "algo/pairwise.h"
#include "base/log.h"
#include "trace/trace.h"

namespace tutti {
namespace {

// Every cut in a buffer is at a multiple of this, so an aligned buffer is accessed in whole cache lines.
constexpr size_t kCutUnit = 128;

// Below this, asking whether the peers have registered their buffers costs more than zero copy could save.
constexpr size_t kLeastBytesForZeroCopy = 16 * kKiB;

size_t evenShare(size_t bytes, size_t parts) { return roundUp(divideUp(bytes, parts), kCutUnit); }

bool changesNothing(const Call& call) { return call.input == call.output && call.reduction.scaling == Scaling::none; }

void requireStored(WorkList& list, Program& program) {
  if (!program.isStored() && std::ranges::count(list.unstored, &program) == 0) list.unstored.push_back(&program);
}

Traffic trafficOf(Algorithm algorithm) {
  if (algorithm == Algorithm::custom) return Traffic::custom;
  return isDirect(algorithm) ? Traffic::direct : algorithm == Algorithm::tree ? Traffic::tree : Traffic::ring;
}

void logPlan(const Call& call, const Plan& plan, int ranks) {
  static constexpr std::array kNames = {"RING", "TREE", "DIRECT", "DIRECT", "PAIRWISE", "LOCAL", "CUSTOM"};
  const CollectiveInfo& about = info(call.collective);
  logInfo(Subsystem::tuning, "{}: {} Bytes -> Algo {} proto {} channel{{Lo..Hi}}={{0..{}}}", about.name,
          call.blockBytes * (about.chunksAreBlocks() ? ranks : 1), kNames[static_cast<int>(plan.algorithm)],
          plan.protocol == Protocol::simple ? "SIMPLE" : nameOf(plan.protocol), plan.channels - 1);
}

void noteCall(Trace& trace, const Call& call, const Plan& plan, int ranks) {
  const CollectiveInfo& about = info(call.collective);
  // A Send and its Recv have one signature, and so one name.
  trace.noteCall(call.signature(), call.isTransfer() ? "Send/Recv" : about.name,
                 call.blockBytes * (about.chunksAreBlocks() ? ranks : 1), wordOf(plan.algorithm),
                 nameOf(plan.protocol));
}

}  // namespace

const WorkList& WorkBuilder::build(std::span<const Call> calls) {
  WorkList& list = list_;
  list.clear();
  bool hasTransfers = false;
  for (const Call& call : calls) {
    if (std::ranges::count(list.streams, call.stream) == 0) list.streams.push_back(call.stream);
    hasTransfers |= call.isTransfer();
    if (call.isTransfer()) continue;
    const Plan chosen = plan(call);
    if (chosen.algorithm == Algorithm::pairwise) {
      addTransfers(list, transfers_.ofCollective(call), Traffic::exchange);
    } else {
      addCollective(list, call, chosen);
    }
  }
  if (hasTransfers) addTransfers(list, transfers_.ofGroup(calls), Traffic::sendRecv);
  return list;
}

void WorkBuilder::addCollective(WorkList& list, const Call& call, const Plan& chosen) {
  if (rank_ == 0) logPlan(call, chosen, planner_.layout().ranks());
  if (chosen.algorithm == Algorithm::local && changesNothing(call)) return;
  Work& work = addWork(list, call, chosen,
                       {chosen.algorithm, call.collective, chosen.protocol, trafficOf(chosen.algorithm), call.root});
  if (isDirect(chosen.algorithm)) castRoles(work, call, chosen);
  list.algorithms |= bitOf(chosen.algorithm);
  list.modelledMicros += chosen.micros();
}

void WorkBuilder::addTransfers(WorkList& list, std::span<const Transfer> transfers, Traffic traffic) {
  const Transfer* previous = nullptr;
  std::array<std::array<double, 2>, kMaxChannels> busyMicros{};
  double longest = 0;
  for (const Transfer& transfer : transfers) {
    const Call& call = transfer.call;
    const bool isLocal = transfer.round == 0;
    if (call.blockBytes == 0 || (isLocal && changesNothing(call))) continue;
    const Plan chosen = isLocal ? planner_.planLocalCopy(call.blockBytes) : plan(call);
    Work& work = addWork(list, call, chosen,
                         {chosen.algorithm, call.collective, chosen.protocol, traffic, isLocal ? 0 : call.root});

    if (previous != nullptr) work.sequence = transfer.pairsWith(*previous) ? Sequence::sameRound : Sequence::nextRound;
    previous = &transfer;
    longest = std::max(longest,
                       busyMicros[work.firstChannel][call.collective == Collective::send ? kSendLane : kReceiveLane] +=
                       chosen.micros());
  }
  list.modelledMicros += longest;
}

Work& WorkBuilder::addWork(WorkList& list, const Call& call, const Plan& plan, const ProgramKey& key) {
  if (trace_ != nullptr) noteCall(*trace_, call, plan, planner_.layout().ranks());
  Program& program = programFor(key);
  if (!program.isStored()) {
    requireStored(list, program);
    // Both directions are made at the first contact, so that it does not matter how each end groups its calls.
    if (key.traffic == Traffic::sendRecv && key.algorithm == Algorithm::pairwise) {
      ProgramKey back = key;
      back.collective = key.collective == Collective::send ? Collective::recv : Collective::send;
      requireStored(list, programFor(back));
    }
  }

  const CollectiveInfo& about = info(call.collective);
  const bool byBlock = about.chunksAreBlocks();
  const int chunks = plan.algorithm == Algorithm::twoShot ? planner_.layout().ranks() : program.chunks();
  const size_t chunkBytes = byBlock || chunks == 1 ? call.blockBytes : evenShare(call.blockBytes, chunks);
  const size_t channelBytes = evenShare(chunkBytes, plan.channels);
  // Slices are as long as a slot and the executor's unit allow, but even, so that there is no runt at the end.
  const size_t payload = links_.format(key.traffic).payloadBytes(plan.protocol);
  const size_t unit = key.traffic == Traffic::direct ? kCutUnit : executor_.sliceUnit(plan.protocol, program.lanes());
  const size_t longestSlice = payload < unit ? payload : roundDown(payload, unit);
  return list.works.emplace_back(Work{
      .program = program.address(),
      .input = call.input,
      .output = call.output,
      .chunkBytes = chunkBytes,
      .totalBytes = byBlock ? chunks * chunkBytes : call.blockBytes,
      .channelBytes = channelBytes,
      .signature = call.signature(),
      .reduction = call.reduction,
      .sliceBytes =
          static_cast<uint32_t>(std::min(longestSlice, evenShare(channelBytes, divideUp(channelBytes, longestSlice)))),
      .firstChannel = static_cast<uint8_t>(program.firstChannel()),
      .channels = static_cast<uint8_t>(divideUp(chunkBytes, channelBytes)),
      .lanes = static_cast<uint8_t>(program.lanes()),
      .busyLanes = static_cast<uint8_t>(program.busyLanes()),
      .protocol = plan.protocol,
      .inputIsOneChunk = byBlock && about.input.extent == Extent::oneBlock,
      .outputIsOneChunk = byBlock && about.output.extent == Extent::oneBlock,
      .sequence = Sequence::newCall,
  });
}

void WorkBuilder::castRoles(Work& work, const Call& call, const Plan& plan) const {
  const int ranks = planner_.layout().ranks();
  work.shots = shotsOf(plan.algorithm);
  work.roles = directRoles(work.shots, call.collective, ranks, rank_, call.root);
  work.exchangesBuffers = mayUseZeroCopy(plan.algorithm, plan.protocol) && planner_.map().allowsZeroCopy() &&
                          (planner_.map().expectsZeroCopy() || work.totalBytes >= kLeastBytesForZeroCopy);
  if (!work.exchangesBuffers) return;
  const auto bytesOf = [&](const BufferShape& shape) {
    return shape.heldBy(rank_, call.root) ? call.blockBytes * shape.blocks(ranks) : 0;
  };
  work.inputOffsets = registrations_.offsetsOf(call.input, bytesOf(info(call.collective).input));
  work.outputOffsets = registrations_.offsetsOf(call.output, bytesOf(info(call.collective).output));
  if (work.inputOffsets != nullptr && work.outputOffsets != nullptr)
    logInfo(Subsystem::reg, "Rank {} offers its peers the buffers of {}", rank_, info(call.collective).name);
}

Program& WorkBuilder::programFor(const ProgramKey& key) {
  if (key.traffic == Traffic::direct && executor_.hasAllPairsKernels()) {
    return allPairsTables_
        .try_emplace(key.protocol, planner_.layout().ranks(), rank_, key.protocol, planner_.channels(), arena_)
        .first->second;
  }
  if (const auto known = programs_.find(key); known != programs_.end()) return known->second;
  std::vector<Schedule> variants;
  ChannelSet channels = ChannelSet::range(0, planner_.channels());
  const LinkChannels* links = nullptr;
  if (key.algorithm == Algorithm::pairwise) {
    const int ranks = planner_.layout().ranks();
    variants = {transferSchedule(key.collective, key.root)};
    channels = planner_.channelsOfRound(key.collective == Collective::send ? roundOf(rank_, key.root, ranks)
                                                                           : roundOf(key.root, rank_, ranks));
  } else if (key.algorithm == Algorithm::local) {
    // Among transfers it has as many lanes as they do, so that it can share their launch.
    variants = {localSchedule(info(key.collective).pairwise ? 2 : 1)};
  } else if (key.algorithm == Algorithm::custom) {
    variants = {planner_.custom()->ranks[rank_]};
  } else {
    variants = variantsOf(key.algorithm, key.collective, key.root);
    // An algorithm's collectives share their links, and AllReduce uses every one of those.
    LinkChannels& shared = linkChannels_[key.traffic];
    if (shared.empty())
      shared = linkChannelsOf(variantsOf(key.algorithm, Collective::allReduce, 0), key.traffic, channels.size());
    links = &shared;
  }
  return programs_.try_emplace(key, std::move(variants), key.traffic, key.protocol, channels, links, arena_)
      .first->second;
}

std::vector<Schedule> WorkBuilder::variantsOf(Algorithm algorithm, Collective collective, int root) const {
  std::vector<Schedule> variants(std::min(planner_.channels(), planner_.layout().variants(algorithm)));
  for (int channel = 0; channel < std::ssize(variants); ++channel)
    variants[channel] = planner_.layout().schedule(algorithm, collective, root, rank_, channel);
  return variants;
}

Plan WorkBuilder::plan(const Call& call) {
  const Collective collective = call.collective;
  const size_t blockBytes = call.blockBytes;
  KnownPlan& known = plans_[scramble(blockBytes * kCollectives.size() + static_cast<size_t>(collective)) >> 56];
  const bool fitsRoot = (known.plan.algorithm == Algorithm::custom) == planner_.isCustom(collective, call.root);
  if (known.blockBytes == blockBytes && known.collective == collective && fitsRoot) return known.plan;
  const std::string complaint = planner_.takeComplaint(collective);
  if (!complaint.empty() && rank_ == 0) logWarning(complaint);
  known = {collective, blockBytes, planner_.plan(collective, blockBytes, call.root)};
  return known.plan;
}

}  // namespace tutti
