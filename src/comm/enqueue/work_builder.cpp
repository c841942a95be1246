#include "comm/enqueue/work_builder.h"

#include <algorithm>
#include <cctype>

#include "algo/transfers.h"
#include "base/log.h"
#include "plan/slicing.h"
#include "trace/trace.h"

namespace tutti {
namespace {

// Below this, asking whether the peers have registered their buffers costs more than zero copy could save.
constexpr size_t kLeastBytesForZeroCopy = 16 * kKiB;

bool changesNothing(const Call& call) { return call.input == call.output && call.reduction.scaling == Scaling::none; }

size_t largerBufferBytes(const Call& call, int ranks) {
  return call.blockBytes * (info(call.collective).chunksAreBlocks() ? ranks : 1);
}

std::string inCapitals(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

void logPlan(const Call& call, const Plan& plan, int ranks) {
  if (!logsInfo(Subsystem::tuning)) return;
  writeInfo(fmt::format("{}: {} Bytes -> Algo {} proto {} channel{{Lo..Hi}}={{0..{}}}", info(call.collective).name,
                        largerBufferBytes(call, ranks), inCapitals(plan.algorithm->row.family),
                        inCapitals(nameOf(plan.protocol)), plan.estimate.channels - 1));
}

}  // namespace

const WorkList& WorkBuilder::build(std::span<const Call> calls) {
  list_.clear();
  bool hasTransfers = false;
  for (const Call& call : calls) {
    if (std::ranges::count(list_.streams, call.stream) == 0) list_.streams.push_back(call.stream);
    hasTransfers |= call.isTransfer();
    if (call.isTransfer()) continue;
    if (call.isEmpty()) continue;
    const Plan chosen = plan(call);
    if (rank_ == 0) logPlan(call, chosen, ranks_);
    if (ranks_ == 1 && changesNothing(call)) continue;
    const size_t first = list_.works.size();
    chosen.lowering == Lowering::transfers ? addCollectiveAsTransfers(call, chosen) : addCollective(call, chosen);
    for (Work& work : std::span(list_.works).subspan(first))
      work.kind = info(call.collective).rooted ? CallKind::rooted : CallKind::unrooted;
    list_.graphs.insert(chosen.algorithm->row.graph);
    list_.modelledMicros += chosen.micros();
  }
  if (hasTransfers) list_.modelledMicros += addTransfers(transfers_.ofGroup(calls), link_groups::kSendRecv, nullptr);
  return list_;
}

void WorkBuilder::addCollective(const Call& call, const Plan& plan) {
  Work& work = addWork(call, plan, collectiveRoutine(call, plan));
  if (mayUseZeroCopy(work.shots, plan.protocol)) offerZeroCopy(work, call);
}

void WorkBuilder::addCollectiveAsTransfers(const Call& call, const Plan& plan) {
  Schedule& schedule =
      transferSchedules_[{.algorithm = plan.algorithm, .collective = call.collective, .root = call.root}];
  if (schedule.lanes.empty()) schedule = planner_.schedulesOf(plan, call.collective, rank_, call.root)[0];
  addTransfers(transfers_.ofCollective(call, schedule), plan.linkGroup(call.collective), &plan);
}

double WorkBuilder::addTransfers(std::span<const Transfer> transfers, int linkGroup, const Plan* common) {
  const Transfer* previous = nullptr;
  std::array<std::array<double, kTransferLanes>, kMaxChannels> busyMicros{};
  double longest = 0;
  for (const Transfer& transfer : transfers) {
    const bool isLocal = transfer.round == 0;
    if (isLocal && (transfer.call.isEmpty() || changesNothing(transfer.call))) continue;
    const Call call = transfer.call.isEmpty() ? carrierOf(transfer.call) : transfer.call;
    const Plan chosen = isLocal ? planner_.planLocalCopy(call.blockBytes) : common != nullptr ? *common : plan(call);
    const int peer = isLocal ? rank_ : call.root;
    const Routine& routine = transferRoutine(call.collective, peer, chosen.protocol, linkGroup);
    Work& work = addWork(call, chosen, routine);
    // Both directions are made at the first contact, so that it does not matter how each end groups its calls.
    if (linkGroup == link_groups::kSendRecv && !isLocal && !routine.program->isStored()) {
      const Collective back = call.collective == Collective::send ? Collective::recv : Collective::send;
      requireStored(transferRoutine(back, peer, chosen.protocol, linkGroup));
    }

    if (previous != nullptr) work.sequence = transfer.pairsWith(*previous) ? Sequence::sameRound : Sequence::nextRound;
    previous = &transfer;
    double& busy = busyMicros[work.firstChannel][call.collective == Collective::send ? kSendLane : kReceiveLane];
    busy += chosen.micros();
    longest = std::max(longest, busy);
  }
  return longest;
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
                     plan.algorithm->row.name, nameOf(plan.protocol));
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
  work.channels = static_cast<uint8_t>(slicing.channels);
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
  // Under pull a rank keeps its result in its own output, which in a Reduce only the root has.
  const bool mayPull = work.totalBytes >= kLeastBytesForZeroCopy && call.collective != Collective::reduce;
  if (!topology.allowsZeroCopy() || !(topology.expectsZeroCopy() || mayPull)) return;
  work.zeroCopy = topology.expectsZeroCopy() ? ZeroCopyMode::push : ZeroCopyMode::pull;
  const auto bytesOf = [&](const BufferShape& shape) {
    return shape.heldBy(rank_, call.root) ? call.blockBytes * shape.blocks(ranks_) : 0;
  };
  work.inputOffsets = registrations_.offsetsOf(call.input, bytesOf(info(call.collective).input));
  work.outputOffsets = registrations_.offsetsOf(call.output, bytesOf(info(call.collective).output));
  if (work.inputOffsets != nullptr && work.outputOffsets != nullptr)
    logInfo(Subsystem::reg, "Rank {} offers its peers the buffers of {}", rank_, info(call.collective).name);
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

// An algorithm's collectives share their links, so each link must be on all channels where any of them uses it.
const LinkChannels& WorkBuilder::linkChannelsOf(const Plan& plan) {
  const auto [entry, isNew] = linkChannels_.try_emplace(plan.algorithm->linkGroup);
  for (size_t index = 0; isNew && index < kCollectives.size(); ++index) {
    const auto collective = static_cast<Collective>(index);
    if (plan.algorithm->row.collectives.contains(collective))
      addLinkChannels(entry->second, planner_.schedulesOf(plan, collective, rank_, 0), planner_.routing().channels());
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
  const ChannelSet channels = round == 0 ? ChannelSet::range(0, routing.channels()) : routing.channelsOfRound(round);
  // A transfer's buffers are one chunk each, like those of a Broadcast at its root.
  const MemoryCells cells(Collective::broadcast, {}, rank_, rank_, true);
  return routines_[key] = {
             .program = std::make_shared<StepProgram>(StepProgram::Setup{variants, cells, group, protocol, channels},
                                                      device_.info().backend, arena_),
             .sliceCapacity = sliceCapacity(group.format, protocol, {})};
}

void WorkBuilder::requireStored(const Routine& routine) {
  Program* const program = routine.program.get();
  if (!program->isStored() && std::ranges::count(list_.unstored, program) == 0) list_.unstored.push_back(program);
}

Plan WorkBuilder::plan(const Call& call) {
  const Collective collective = call.collective;
  const size_t blockBytes = call.blockBytes;
  const int root = info(collective).rooted ? call.root : 0;
  const bool roundsOnce = info(collective).reduces && call.reduction.op == Operator::sum && isEightBitFloat(call.type);
  KnownPlan& known =
      plans_[scramble((blockBytes * ranks_ + root) * kCollectives.size() + static_cast<size_t>(collective)) >> 56];
  if (known.blockBytes == blockBytes && known.collective == collective && known.root == root &&
      known.roundsOnce == roundsOnce)
    return known.plan;
  const std::string complaint = planner_.takeComplaint(collective);
  if (!complaint.empty() && rank_ == 0) logWarning(complaint);
  known = {collective, roundsOnce, root, blockBytes, planner_.plan(collective, blockBytes, root, roundsOnce)};
  return known.plan;
}

}  // namespace tutti
