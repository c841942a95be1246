// On the host, a message is the current slices of its chunks, packed end to end. A step over several chunks packs its
// buffers in the same way, and so reduces them all in one sweep.
#include "exec/host/lane_runner.h"

#include <algorithm>

namespace tutti {

LaneRunner::LaneRunner(const Work& work, int channel, int lane, HostContext& context)
    : work_(work),
      lane_(work.laneProgram<HostLane>(channel, lane)),
      context_(context),
      reduction_(withScalarLoaded(work.reduction)),
      repliesInSlots_(work.shots == Shots::two && work.protocol == Protocol::simple && work.roles.sources.count > 1 &&
                      work.roles.destinations.count > 1 && context.proxy == nullptr),
      cursor_(work, channel, static_cast<int>(lane_.steps.size())),
      zeroCopy_(work, channel, lane_, context),
      trace_(context.trace, work, channel, lane) {}

bool LaneRunner::advance() {
  const bool exchanged =
      !zeroCopy_.isRefused() && trace_.record(Activity::zeroCopy, 0, 0, 0, [&] { return zeroCopy_.advance(); });
  int slices = 0;
  for (; zeroCopy_.isRefused() && slices < kSlots && !cursor_.done(); ++slices, cursor_.advance()) {
    const BoundStep& step = lane_.steps[cursor_.step()];
    const size_t bytes = messageBytes(step);
    if (bytes == 0) continue;
    const bool moved =
        trace_.record(Activity::step, cursor_.step(), step.lowestChunk, bytes, [&] { return tryStep(step, bytes); });
    if (!moved) break;
  }
  return exchanged || slices > 0;
}

size_t LaneRunner::messageBytes(const BoundStep& step) const {
  if (step.chunks.range.count == 1) return cursor_.bytes(step.lowestChunk);
  size_t bytes = 0;
  for (int index = 0; index < step.chunks.range.count; ++index) bytes += cursor_.bytes(step.chunks.at(index));
  return bytes;
}

bool LaneRunner::tryStep(const BoundStep& step, size_t bytes) const {
  const bool hasOneSource = step.sources.size() == 1;
  if (repliesInSlots_ && hasOneSource && step.sources[0].isPort()) return tryTakingReply(step, bytes);
  if (!isReady(step, bytes)) return false;
  if (repliesInSlots_ && !hasOneSource) {
    reduceAndReply(step, bytes);
    return true;
  }
  move(step, bytes);
  if (repliesInSlots_) ++lane_.ports[step.destinations[0].port].awaitedReplies;
  return true;
}

bool LaneRunner::tryTakingReply(const BoundStep& step, size_t bytes) const {
  HostPort& port = *lane_.ports[step.sources[0].port].back;
  const AwaitedReply reply(port, context_.allPairsFormat, work_.signature);
  if (!context_.noteWait(port, reply.hasArrived())) return false;
  copyToOutput(work_, addressOf(step.destinations[0], 0), reply.take(), bytes);
  return true;
}

// It leaves the step's FIFOs in the context, in the order of the operands.
bool LaneRunner::isReady(const BoundStep& step, size_t bytes) const {
  context_.fifos.clear();
  const LinkFormat& format = work_.shots == Shots::none ? context_.format : context_.allPairsFormat;
  const auto open = [&](int port) -> const HostFifo& {
    return context_.fifos.emplace_back(lane_.ports[port], format, work_.protocol, bytes, work_.signature);
  };
  bool ready = true;
  for (const BoundOperand& operand : step.sources) {
    if (!operand.isPort()) continue;
    const HostFifo& source = open(operand.port);
    if (source.isProxied()) source.tellProxy(cursor_.certainRepeats(step.lowestChunk));
    if (ready || context_.status != nullptr) ready &= context_.noteWait(lane_.ports[operand.port], source.hasArrived());
  }
  if (repliesInSlots_ && step.sources.size() > 1) return ready;
  for (const BoundOperand& operand : step.destinations) {
    if (operand.isPort()) ready &= context_.noteWait(lane_.ports[operand.port], open(operand.port).isAllowed());
  }
  return ready;
}

// The result is made in a destination if it can be, which saves a copy.
std::byte* LaneRunner::chooseHome(const BoundStep& step, const HostFifo* destination) const {
  for (const BoundOperand& operand : step.destinations) {
    if (operand.isPort()) {
      if (std::byte* const window = (destination++)->window()) return window;
    } else if (step.chunks.range.count == 1 && (operand.kind == Place::Kind::scratch || !bypassesCache(work_))) {
      return addressOf(operand, 0);
    }
  }
  return context_.staging.result();
}

void LaneRunner::move(const BoundStep& step, size_t bytes) const {
  context_.staging.prepare(step.sources.size(), bytes);
  const HostFifo* const firstDestination =
      context_.fifos.data() + std::ranges::count_if(step.sources, &BoundOperand::isPort);
  std::byte* const home = chooseHome(step, firstDestination);
  loadSources(step, bytes, home);
  const std::byte* const result = reduce(step, home, bytes);

  const HostFifo* destination = firstDestination;
  for (const BoundOperand& operand : step.destinations) {
    if (operand.isPort()) (destination++)->send(result, context_.proxy);
  }
  // After the sends, so that the peers do not wait for it.
  for (const BoundOperand& operand : step.destinations) {
    if (!operand.isPort()) unpack(step, operand, result);
  }
  for (const HostFifo* source = context_.fifos.data(); source != firstDestination; ++source) source->release();
}

void LaneRunner::reduceAndReply(const BoundStep& step, size_t bytes) const {
  context_.staging.prepare(step.sources.size(), bytes);
  std::byte* const home = context_.fifos[0].window();
  loadSources(step, bytes, home);
  reduce(step, home, bytes);
  // The first slot is the copy that the others are made from, so it goes back last.
  for (const HostFifo& fifo : std::span(context_.fifos).subspan(1)) fifo.reply(home);
  copyToOutput(work_, work_.outputAt(step.lowestChunk, cursor_.offset()), home, bytes);
  context_.fifos[0].reply(home);
}

// Lists the sources' data in the context. A lone source that has to be packed is packed at `home`.
void LaneRunner::loadSources(const BoundStep& step, size_t bytes, std::byte* home) const {
  context_.sources.clear();
  const HostFifo* fifo = context_.fifos.data();
  for (const BoundOperand& operand : step.sources) {
    std::byte* const staged = context_.staging.source(context_.sources.size());
    const std::byte* data =
        operand.isPort() ? (fifo++)->read(staged) : pack(step, operand, step.sources.size() == 1 ? home : staged);
    if (operand.kind == Place::Kind::input && reduction_.scaling != Scaling::none) {
      context_.reducer.scale(reduction_, staged, data, bytes);
      data = staged;
    }
    context_.sources.push_back(data);
  }
}

// Gives the result, which is at `home` unless there was nothing to compute.
const std::byte* LaneRunner::reduce(const BoundStep& step, std::byte* home, size_t bytes) const {
  const std::byte* const result = context_.reduceSources(reduction_, home, bytes);
  if (!step.completesReduction || reduction_.divisor == 1) return result;
  context_.reducer.divide(reduction_, home, result, bytes);
  return home;
}

std::byte* LaneRunner::addressOf(const BoundOperand& buffer, int index) const {
  const int chunk = buffer.range.at(index);
  switch (buffer.kind) {
    case Place::Kind::input: return const_cast<std::byte*>(work_.inputAt(chunk, cursor_.offset()));
    case Place::Kind::output: return work_.outputAt(chunk, cursor_.offset());
    default: return lane_.scratch.data + size_t{lane_.scratch.chunkPitch} * chunk + cursor_.offsetInPass();
  }
}

// One chunk is a message as it lies. Several are copied to `message`.
const std::byte* LaneRunner::pack(const BoundStep& step, const BoundOperand& buffer, std::byte* message) const {
  if (step.chunks.range.count == 1) return addressOf(buffer, 0);
  std::byte* end = message;
  for (int index = 0; index < step.chunks.range.count; ++index) {
    if (const size_t bytes = cursor_.bytes(step.chunks.at(index)); bytes != 0)
      end = std::copy_n(addressOf(buffer, index), bytes, end);
  }
  return message;
}

void LaneRunner::unpack(const BoundStep& step, const BoundOperand& buffer, const std::byte* message) const {
  for (int index = 0; index < step.chunks.range.count; ++index) {
    const size_t bytes = cursor_.bytes(step.chunks.at(index));
    if (bytes == 0) continue;
    std::byte* const target = addressOf(buffer, index);
    if (buffer.kind == Place::Kind::output) {
      copyToOutput(work_, target, message, bytes);
    } else if (target != message) {
      std::memcpy(target, message, bytes);
    }
    message += bytes;
  }
}

}  // namespace tutti
