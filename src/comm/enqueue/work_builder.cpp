#include "comm/enqueue/work_builder.h"

#include <algorithm>
#include <cctype>

#include "algo/transfers.h"
#include "base/log.h"
#include "plan/slicing.h"
#include "trace/trace.h"

namespace tutti {
namespace {

bool changesNothing(const Call& call) { return call.input == call.output && call.reduction.scaling == Scaling::none; }

size_t largerBufferBytes(const Call& call, int ranks) { return call.blockBytes * info(call.collective).blocks(ranks); }

std::string inCapitals(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

Trace::StepPeers peersOfSteps(const std::vector<Schedule>& variants) {
  Trace::StepPeers peers;
  for (const Schedule& variant : variants) {
    peers.emplace_back();
    for (const Lane& lane : variant.lanes) {
      auto& steps = peers.back().emplace_back();
      for (const Step& step : lane.steps) {
        step.forEachOperand([&ofStep = steps.emplace_back()](const Place& place, bool sends) {
          if (place.isPeer()) ofStep.emplace_back(place.index, sends);
        });
      }
    }
  }
  return peers;
}

void logPlan(const Call& call, const Plan& plan, int ranks) {
  if (!logsInfo(Subsystem::tuning)) return;
  writeInfo(fmt::format("{}: {} Bytes -> Algo {} proto {} channel{{Lo..Hi}}={{{}..{}}}", info(call.collective).name,
                        largerBufferBytes(call, ranks), inCapitals(plan.algorithm->row.family),
                        inCapitals(nameOf(plan.protocol)), plan.firstChannel,
                        plan.firstChannel + plan.estimate.channels - 1));
}

}  // namespace

WorkList& WorkBuilder::build(std::span<Call> calls) {
  list_.clear();
  const PlanCache::PlannedGroup& group = plans_.planCollectives(calls);
  list_.modelledMicros = group.micros;
  size_t planned = 0;
  bool hasTransfers = false;
  for (Call& call : calls) {
    if (std::ranges::count(list_.streams, call.stream) == 0) list_.streams.push_back(call.stream);
    hasTransfers |= call.isTransfer();
    if (call.isTransfer() || call.isEmpty()) continue;
    call.layout = group.layouts[planned];
    const Plan& chosen = group.plans[planned++];
    if (rank_ == 0) logPlan(call, chosen, ranks_);
    if (ranks_ == 1 && changesNothing(call)) continue;
    const size_t first = list_.works.size();
    chosen.lowering == Lowering::transfers ? addCollectiveAsTransfers(call, chosen) : addCollective(call, chosen);
    for (Work& work : std::span(list_.works).subspan(first))
      work.kind = info(call.collective).rooted ? CallKind::rooted : CallKind::unrooted;
    list_.graphs.insert(chosen.algorithm->row.graph);
  }
  if (hasTransfers) addSendsAndReceives(calls);
  return list_;
}

void WorkBuilder::addCollective(const Call& call, const Plan& plan) {
  Work& work = addWork(call, plan, collectiveRoutine(call, plan));
  // These three decide the ranks' roles.
  if (plan.mayBeBundled)
    work.bundleKey =
        static_cast<uint16_t>(call.root << 6 | static_cast<int>(call.collective) << 2 | static_cast<int>(work.shots));
  if (mayUseZeroCopy(work.shots, plan.protocol)) offerZeroCopy(work, call);
}

void WorkBuilder::addCollectiveAsTransfers(const Call& call, const Plan& plan) {
  Schedule& schedule =
      transferSchedules_[{.algorithm = plan.algorithm, .collective = call.collective, .root = call.root}];
  if (schedule.lanes.empty()) schedule = planner_.schedulesOf(plan, call.collective, rank_, call.root)[0];
  const size_t first = list_.works.size();
  for (const Transfer& transfer : transfers_.ofCollective(call, schedule)) {
    if (!addTransfer(transfer, plan.linkGroup(call.collective), &plan)) continue;
    Work& work = list_.works.back();
    work.joinsPrevious = list_.works.size() > first + 1;
    if (transfer.round != 0)
      work.firstBlock = static_cast<uint8_t>(planner_.routing().channelsOfRound(transfer.round).first());
  }
}

void WorkBuilder::addSendsAndReceives(std::span<const Call> calls) {
  const Routing& routing = planner_.routing();
  const size_t first = list_.works.size();
  BlockShares shares;
  queues_.clear();
  for (const Transfer& transfer : transfers_.ofGroup(calls)) {
    const std::optional<Plan> plan = addTransfer(transfer, link_groups::kSendRecv, nullptr);
    if (!plan) continue;
    const int queue = transfer.round == 0 ? BlockShares::kLocalCopies : routing.queueOfRound(transfer.round);
    list_.works.back().joinsPrevious = !queues_.empty();
    queues_.push_back(queue);
    shares.add(queue, transfer.call.collective == Collective::send, list_.works.back().channels, plan->micros());
  }
  list_.modelledMicros += shares.divide(routing.blocksForTransfers());
  for (size_t index = 0; index < queues_.size(); ++index) shares.assign(list_.works[first + index], queues_[index]);
}

std::optional<Plan> WorkBuilder::addTransfer(const Transfer& transfer, int linkGroup, const Plan* common) {
  const bool isLocal = transfer.round == 0;
  if (isLocal && (transfer.call.isEmpty() || changesNothing(transfer.call))) return std::nullopt;
  const Call call = transfer.call.isEmpty() ? carrierOf(transfer.call) : transfer.call;
  const Plan chosen = isLocal             ? planner_.planLocalCopy(call.blockBytes)
                      : common != nullptr ? *common
                                          : plans_.planTransfer(call);
  const int peer = isLocal ? rank_ : call.root;
  const Routine& routine = transferRoutine(call.collective, peer, chosen.protocol, linkGroup);
  addWork(call, chosen, routine);
  // Both directions are made at the first contact, so that it does not matter how each end groups its calls.
  if (linkGroup == link_groups::kSendRecv && !isLocal && !routine.program->isStored()) {
    const Collective back = call.collective == Collective::send ? Collective::recv : Collective::send;
    requireStored(transferRoutine(back, peer, chosen.protocol, linkGroup));
  }
  return chosen;
}

// An empty Send travels as one byte of our own, under a signature of its own, so that its Recv has something to wait
// for.
Call WorkBuilder::carrierOf(Call empty) {
  if (spareBytes_ == nullptr) spareBytes_ = arena_.take(2 * kCutUnit);
  empty.input = spareBytes_;
  empty.output = spareBytes_ + kCutUnit;
  empty.blockBytes = 1;
  empty.context = scramble(kCutUnit);
  return empty;
}

Work& WorkBuilder::addWork(const Call& call, const Plan& plan, const Routine& routine) {
  const CollectiveInfo& about = info(call.collective);
  if (trace_ != nullptr) {
    // A Send and its Recv have one signature, and so one name.
    trace_->noteCall(call.signature(), call.isTransfer() ? "Send/Recv" : about.name, largerBufferBytes(call, ranks_),
                     plan.algorithm->row.name, nameOf(plan.protocol), routine.peers);
  }
  requireStored(routine);
  Work& work = list_.works.emplace_back(routine.program->blankWork());
  const size_t unit = plan.lowering == Lowering::allPairs ? kCutUnit : executor_.sliceUnit(plan.protocol, work.lanes);
  const Slicing slicing = sliceCall(call.collective, call.blockBytes, routine.form.chunks,
                                    {plan.estimate.channels, routine.sliceCapacity, unit});
  work.input = call.input;
  work.output = call.output;
  work.inputIsOneChunk = about.chunksAreBlocks() && about.input.extent == Extent::oneBlock;
  work.outputIsOneChunk = about.chunksAreBlocks() && about.output.extent == Extent::oneBlock;
  work.chunkBytes = slicing.chunkBytes;
  work.totalBytes = slicing.totalBytes;
  work.channelBytes = slicing.channelBytes;
  work.sliceBytes = static_cast<uint32_t>(slicing.sliceBytes);
  work.channels = work.blocks = static_cast<uint8_t>(slicing.channels);
  work.firstChannel = work.firstBlock = static_cast<uint8_t>(plan.firstChannel);
  work.signature = call.signature();
  work.reduction = call.reduction;
  work.reduction.sumsInFp32 = routine.form.sums == SumWidth::fp32;
  // An all-pairs schedule adds all terms in one step, which can then divide the sum before it is rounded.
  if (call.op == ncclAvg && isEightBitFloat(call.type) && work.reduction.sumsInFp32 &&
      plan.algorithm->row.graph == Graph::allPairs) {
    work.reduction.scaling = Scaling::none;
    work.reduction.divisor = ranks_;
  }
  work.shots = routine.allPairs.shots;
  work.roles = routine.allPairs.roles;
  work.sourcePlaces = routine.sourcePlaces;
  return work;
}

void WorkBuilder::offerZeroCopy(Work& work, const Call& call) const {
  const ClusterTopology& topology = planner_.topology();
  if (!topology.allowsZeroCopy() || !(topology.expectsZeroCopy() || mayPull(call.collective, work.totalBytes))) return;
  work.zeroCopy = topology.expectsZeroCopy() ? ZeroCopyMode::push : ZeroCopyMode::pull;
  const auto bytesOf = [&](const BufferShape& shape) {
    return shape.heldBy(rank_, call.root) ? call.blockBytes * shape.blocks(ranks_) : 0;
  };
  work.inputOffsets = registrations_.offsetsOf(call.input, bytesOf(info(call.collective).input));
  work.outputOffsets = registrations_.offsetsOf(call.output, bytesOf(info(call.collective).output));
  if (work.inputOffsets != nullptr && work.outputOffsets != nullptr)
    logInfo(Subsystem::reg, "Rank {} offers its peers the buffers of {}", rank_, info(call.collective).name);
}

void WorkBuilder::registerForGraph() {
  for (Work& work : list_.works) {
    if (work.zeroCopy != ZeroCopyMode::pull) continue;
    const auto cover = [&](PeerOffsets& offsets, const std::byte* buffer, bool isOneChunk) {
      if (offsets != nullptr) return true;
      RegistrationCache::Lease lease = registrations_.lease({buffer, isOneChunk ? work.chunkBytes : work.totalBytes});
      offsets = lease.offsets;
      if (lease.holder) list_.graphResources.push_back(std::move(lease.holder));
      return offsets != nullptr;
    };
    if (cover(work.inputOffsets, work.input, work.inputIsOneChunk))
      cover(work.outputOffsets, work.output, work.outputIsOneChunk);
  }
}

const WorkBuilder::Routine& WorkBuilder::collectiveRoutine(const Call& call, const Plan& plan) {
  const Collective collective = call.collective;
  const RoutineKey key{plan.algorithm, collective,      plan.protocol, plan.linkGroup(collective),
                       call.root,      plan.aggregation};
  if (const auto known = routines_.find(key); known != routines_.end()) return known->second;

  const std::vector<Schedule> variants = planner_.schedulesOf(plan, collective, rank_, call.root);
  const LinkGroup group = planner_.routing().linkGroup(key.linkGroup);
  const int channels = planner_.routing().channels();
  Routine routine{.form = variants[0].form,
                  .sliceCapacity = sliceCapacity(group.format, plan.protocol, variants[0].form)};
  if (trace_ != nullptr) routine.peers = std::make_shared<Trace::StepPeers>(peersOfSteps(variants));
  if (plan.lowering == Lowering::allPairs) {
    routine.allPairs = matchAllPairs(variants[0], collective, ranks_, rank_, call.root).value_or(AllPairsShape());
    if (routine.allPairs.shots == Shots::none)
      throw Error(ncclInternalError, fmt::format("{} lacks the all-pairs shape.", plan.algorithm->row.name));
  }
  if (const std::vector<uint8_t>& places = routine.allPairs.sourcePlaces; !places.empty()) {
    std::byte* const stored = arena_.take(places.size());
    device_.write(stored, std::as_bytes(std::span(places)));
    routine.sourcePlaces = reinterpret_cast<const uint8_t*>(stored);
  }
  if (plan.lowering == Lowering::allPairs && device_.info().backend == Backend::cuda) {
    std::shared_ptr<Program>& shared = allPairsPrograms_[plan.protocol];
    if (!shared) shared = std::make_shared<AllPairsProgram>(group, plan.protocol, channels, ranks_, rank_, arena_);
    routine.program = shared;
  } else {
    const MemoryCells cells(collective, routine.form, rank_, call.root, info(collective).hasInPlaceForm());
    // With one variant, every link is on every channel.
    const LinkChannels* links =
        variants.size() > 1 && plan.lowering == Lowering::none ? &linkChannelsOf(plan) : nullptr;
    routine.program = std::make_shared<StepProgram>(
        StepProgram::Setup{variants, cells, group, plan.protocol, ChannelSet::range(0, channels), links},
        device_.info().backend, arena_);
  }
  return routines_[key] = std::move(routine);
}

// An algorithm's collectives and sizes share their links, so each link must be on all channels where any of them uses
// it.
const LinkChannels& WorkBuilder::linkChannelsOf(const Plan& plan) {
  const auto [entry, isNew] = linkChannels_.try_emplace(plan.algorithm->linkGroup);
  for (size_t index = 0; isNew && index < kCollectives.size(); ++index) {
    const auto collective = static_cast<Collective>(index);
    if (!plan.algorithm->row.collectives.contains(collective)) continue;
    for (const int aggregation : {1, INT_MAX}) {
      const Plan atSize{.algorithm = plan.algorithm, .aggregation = aggregation};
      addLinkChannels(entry->second, planner_.schedulesOf(atSize, collective, rank_, 0), planner_.routing().channels());
    }
  }
  return entry->second;
}

const WorkBuilder::Routine& WorkBuilder::transferRoutine(Collective collective, int peer, Protocol protocol,
                                                         int linkGroup) {
  const RoutineKey key{nullptr, collective, protocol, linkGroup, peer};
  if (const auto known = routines_.find(key); known != routines_.end()) return known->second;
  const Routing& routing = planner_.routing();
  const LinkGroup group = routing.linkGroup(linkGroup);
  const int round = collective == Collective::send ? roundOf(rank_, peer, ranks_) : roundOf(peer, rank_, ranks_);
  const std::vector variants = {round == 0 ? selfTransferSchedule() : transferSchedule(collective, peer)};
  const PeerPath path =
      round == 0 ? PeerPath{.channels = routing.blocksForTransfers()} : routing.pathBetween(rank_, peer);
  const bool hasFixedBlocks = round != 0 && linkGroup == link_groups::kCollectiveTransfers;
  const ChannelSet channels = hasFixedBlocks ? routing.channelsOfRound(round) : ChannelSet::range(0, path.channels);
  const LinkFormat usedOfSlot{path.crossesNetwork ? static_cast<uint32_t>(routing.networkSliceBytes())
                                                  : group.format.slotBytes};
  // A transfer's buffers are one chunk each, like those of a Broadcast at its root.
  const MemoryCells cells(Collective::broadcast, {}, rank_, rank_, true);
  return routines_[key] = {
             .program = std::make_shared<StepProgram>(StepProgram::Setup{variants, cells, group, protocol, channels},
                                                      device_.info().backend, arena_),
             .sliceCapacity = sliceCapacity(usedOfSlot, protocol, {})};
}

void WorkBuilder::requireStored(const Routine& routine) {
  Program* const program = routine.program.get();
  if (!program->isStored() && std::ranges::count(list_.unstored, program) == 0) list_.unstored.push_back(program);
}

}  // namespace tutti
