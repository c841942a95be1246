#include "exec/program.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tutti {
namespace {

static_assert(kSlots >= kSlicesPerStep * kMessagesPerFifo, "A FIFO must hold what the verifier assumes that it does.");

// A channel's scratch has at most this many passes of a whole slot.
constexpr int kMostScratchPasses = 8;

ProgramStep packStep(const BoundStep& step, bool needsBarrier, StepRanges& ranges) {
  if (step.sources.size() + step.destinations.size() > kMaxOperands)
    throw Error(ncclInternalError, fmt::format("A step has more than {} sources and destinations.", kMaxOperands));
  ProgramStep packed{{.chunk = step.lowestChunk,
                      .sourceCount = static_cast<uint8_t>(step.sources.size()),
                      .completesReduction = step.completesReduction,
                      .needsBarrier = needsBarrier}};
  const auto codeOf = [](const BoundOperand& operand) {
    switch (operand.kind) {
      case Place::Kind::input: return kInputOperand;
      case Place::Kind::output: return kOutputOperand;
      case Place::Kind::scratch: return kScratchOperand;
      default: return static_cast<uint8_t>(operand.port);
    }
  };
  ranges.chunks = step.chunks;
  for (const std::vector<BoundOperand>* operands : {&step.sources, &step.destinations}) {
    for (const BoundOperand& operand : *operands) {
      ranges.operands[packed.head.operandCount] = operand.range;
      packed.operands[packed.head.operandCount++] = codeOf(operand);
    }
  }
  return packed;
}

}  // namespace

size_t sliceCapacity(const LinkFormat& format, Protocol protocol, const ScheduleForm& form) {
  // Within a slot, each chunk's data starts on a line of the protocol, and on a 16-byte boundary.
  const auto shareOfSlot = [&](size_t sharers) {
    const LinkFormat share{static_cast<uint32_t>(format.slotBytes / sharers)};
    return roundDown(share.payloadBytes(protocol), 16);
  };
  const size_t byScratch = shareOfSlot(std::max<size_t>(divideUp(form.scratchChunks, kMostScratchPasses), 1));
  return std::min(shareOfSlot(form.widestMessage), std::max<size_t>(byScratch, 128));
}

void addLinkChannels(LinkChannels& found, const std::vector<Schedule>& variants, int channels) {
  for (size_t variant = 0; variant < variants.size(); ++variant) {
    uint64_t bits = 0;
    for (size_t channel = variant; std::cmp_less(channel, channels); channel += variants.size())
      bits |= uint64_t{1} << channel;
    variants[variant].forEachStep([&](const Step& step) {
      step.forEachOperand([&](const Place& place, bool sends) {
        if (place.isPeer()) found[{place.index, sends}].bits |= bits;
      });
    });
  }
}

StepProgram::StepProgram(const Setup& setup, Backend backend, Arena& arena)
    : Program(setup.group, setup.protocol, setup.channels), linkChannels_(setup.linkChannels) {
  const ScheduleForm& form = setup.variants[0].form;
  blank_.lanes = static_cast<uint8_t>(setup.variants[0].lanes.size());
  blank_.isPlain = form.sums == SumWidth::element;
  size_t steps = 0;
  for (const Schedule& variant : setup.variants) {
    for (uint8_t lane = 0; lane < blank_.lanes; ++lane) {
      const BoundLane& bound = lanes_.emplace_back(variant.lanes[lane], form, setup.cells);
      if (!bound.steps.empty()) blank_.busyLanes |= 1U << lane;
      steps += bound.steps.size();
      if (backend == Backend::host) continue;
      const std::vector<bool>& barriers = barriers_.emplace_back(findBarriers(bound, setup.cells));
      blank_.isPlain &= usesOnlyOwnChunks(bound) && std::ranges::count(barriers, true) == 0;
    }
  }
  const size_t stepBytes = sizeof(ProgramStep) + (blank_.isPlain ? 0 : sizeof(StepRanges));
  blank_.program = arena.take(backend == Backend::host ? laneCount() * sizeof(HostLane)
                                                       : laneCount() * sizeof(LaneProgram) + steps * stepBytes);
  if (form.scratchChunks > 0) {
    scratch_.chunkPitch = kSlicesPerStep * sliceCapacity(group_.format, setup.protocol, form);
    scratchChannelBytes_ = size_t{scratch_.chunkPitch} * form.scratchChunks;
    scratch_.data = arena.take(scratchChannelBytes_ * channels_.size());
  }
  allocateHandOvers(arena);
}

void StepProgram::allocateHandOvers(Arena& arena) {
  const auto word = [&] { return reinterpret_cast<uint64_t*>(arena.take(sizeof(uint64_t))); };
  for (size_t number = 0; number < laneCount(); ++number) {
    for (const LanePort& port : boundLane(number).ports) {
      if (port.fifo.isPeer() || !port.sends) continue;
      std::byte* const slots = arena.take(group_.format.fifoBytes());
      uint64_t* const head = word();
      uint64_t* const tail = word();
      handOvers_[handOverKey(number, port)] = {{slots, head, tail, word()}, {slots, tail, head, word()}};
    }
  }
}

std::pair<size_t, size_t> StepProgram::handOverKey(size_t number, const LanePort& port) const {
  const size_t other = roundDown(number, blank_.lanes) + port.fifo.index;
  return port.sends ? std::pair(number, other) : std::pair(other, number);
}

void StepProgram::requestLinks(LinkTable& links) const {
  for (const BoundLane& lane : lanes_) {
    for (const auto& [fifo, sends] : lane.ports) {
      if (!fifo.isPeer()) continue;
      links.request(group_, fifo.index, sends,
                    linkChannels_ != nullptr ? linkChannels_->at({fifo.index, sends}) : channels_);
    }
  }
}

LinkEnd StepProgram::endOf(const LinkTable& links, size_t number, const LanePort& port) const {
  if (port.fifo.isPeer()) {
    const auto channel = static_cast<int>(channels_.first() + number / blank_.lanes);
    return links.end({group_.id, port.fifo.index, port.sends}, channel, blank_.protocol);
  }
  const HandOver& handOver = handOvers_.at(handOverKey(number, port));
  LinkEnd end = port.sends ? handOver.sender : handOver.receiver;
  end.peer = LinkEnd::kNoPeer;
  return end;
}

Scratch StepProgram::scratchOf(size_t number) const {
  return {scratch_.data + number / blank_.lanes * scratchChannelBytes_, scratch_.chunkPitch};
}

void StepProgram::write(const LinkTable& links, const Device& device) {
  if (device.info().backend == Backend::host) return writeForHost(links, device);
  writeForGpu(links, device);
  lanes_.clear();
}

void StepProgram::writeForHost(const LinkTable& links, const Device& device) {
  hostPorts_.resize(laneCount());
  std::vector<HostLane> lanes;
  for (size_t number = 0; number < laneCount(); ++number) {
    for (const LanePort& port : boundLane(number).ports)
      hostPorts_[number].push_back({endOf(links, number, port), port.sends});
    std::map<int, HostPort*> sendingTo;
    for (HostPort& port : hostPorts_[number]) {
      if (port.sends) sendingTo[port.end.peer] = &port;
    }
    for (HostPort& port : hostPorts_[number]) port.back = port.sends ? nullptr : sendingTo[port.end.peer];
    lanes.push_back({boundLane(number).steps, hostPorts_[number], scratchOf(number)});
  }
  device.write(memory(), std::as_bytes(std::span(lanes)));
}

// In memory: every channel's lanes, then the steps, which the channels of one variant share, and then their ranges.
void StepProgram::writeForGpu(const LinkTable& links, const Device& device) const {
  std::vector<ProgramStep> steps;
  std::vector<StepRanges> ranges;
  std::vector<size_t> firstSteps;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    firstSteps.push_back(steps.size());
    for (size_t step = 0; step < lanes_[lane].steps.size(); ++step) {
      StepRanges found{};
      steps.push_back(packStep(lanes_[lane].steps[step], barriers_[lane][step], found));
      if (!blank_.isPlain) ranges.push_back(found);
    }
  }
  std::vector<LaneProgram> lanes(laneCount());
  auto* const stepMemory = reinterpret_cast<ProgramStep*>(memory() + lanes.size() * sizeof(LaneProgram));
  auto* const rangeMemory = reinterpret_cast<StepRanges*>(stepMemory + steps.size());
  for (size_t number = 0; number < lanes.size(); ++number) {
    const BoundLane& source = boundLane(number);
    if (std::ssize(source.ports) > portsPerLane(blank_.lanes))
      throw Error(ncclInternalError, "A lane uses more links than the kernel has ports.");
    const size_t firstStep = firstSteps[number % lanes_.size()];
    LaneProgram& lane = lanes[number] = {.steps = stepMemory + firstStep,
                                         .stepCount = static_cast<int32_t>(source.steps.size()),
                                         .ranges = blank_.isPlain ? nullptr : rangeMemory + firstStep,
                                         .scratch = scratchOf(number)};
    for (const ProgramStep& step : std::span(steps).subspan(firstStep, source.steps.size()))
      lane.mostOperands = std::max<int32_t>(lane.mostOperands, step.head.operandCount);
    for (size_t port = 0; port < source.ports.size(); ++port) {
      lane.ports[port] = endOf(links, number, source.ports[port]);
      if (source.ports[port].sends) lane.sendingPorts |= 1U << port;
    }
  }
  device.write(memory(), std::as_bytes(std::span(lanes)));
  device.write(reinterpret_cast<std::byte*>(stepMemory), std::as_bytes(std::span(steps)));
  if (!ranges.empty()) device.write(reinterpret_cast<std::byte*>(rangeMemory), std::as_bytes(std::span(ranges)));
}

AllPairsProgram::AllPairsProgram(const LinkGroup& group, Protocol protocol, int channels, int ranks, int rank,
                                 Arena& arena)
    : Program(group, protocol, ChannelSet::range(0, channels)), ranks_(ranks), rank_(rank) {
  blank_.program = arena.take(sizeof(AllPairsPort) * channels * 2 * ranks);
}

void AllPairsProgram::requestLinks(LinkTable& links) const {
  for (int peer = 0; peer < ranks_; ++peer) {
    if (peer == rank_) continue;
    for (const bool sends : {true, false}) links.request(group_, peer, sends, channels_);
  }
}

void AllPairsProgram::write(const LinkTable& links, const Device& device) {
  std::vector<AllPairsPort> ports;
  for (const int channel : channels_.list()) {
    for (const bool sends : {true, false}) {
      for (int peer = 0; peer < ranks_; ++peer)
        ports.push_back({peer == rank_ ? LinkEnd{} : links.end({group_.id, peer, sends}, channel, blank_.protocol)});
    }
  }
  device.write(memory(), std::as_bytes(std::span(ports)));
}

}  // namespace tutti
