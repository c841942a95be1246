#include "exec/host/lane_runner.h"

#include <algorithm>

namespace tutti {
namespace {

bool isPort(int operand) { return operand >= 0; }

}  // namespace

LaneRunner::LaneRunner(const Work& work, int channel, int lane, HostContext& context)
    : work_(work),
      lane_(HostLane::of(work, channel, lane)),
      context_(context),
      reduction_(withScalarLoaded(work.reduction)),
      cursor_(work, channel, static_cast<int>(lane_.steps.size())),
      zeroCopy_(work, channel, lane_, context),
      trace_(context.trace, work, channel, lane) {}

bool LaneRunner::advance() {
  const bool exchanged =
      !zeroCopy_.isRefused() && trace_.record(Activity::zeroCopy, 0, 0, 0, [&] { return zeroCopy_.advance(); });
  int slices = 0;
  for (; zeroCopy_.isRefused() && slices < kSlots && !cursor_.done(); ++slices, cursor_.advance()) {
    const NumberedStep& step = lane_.steps[cursor_.step()];
    const size_t bytes = cursor_.bytes(step.chunk);
    if (bytes == 0) continue;
    const bool moved = trace_.record(Activity::step, cursor_.step(), step.chunk, bytes, [&] {
      if (!isReady(step, bytes)) return false;
      move(step, bytes);
      return true;
    });
    if (!moved) break;
  }
  return exchanged || slices > 0;
}

// It leaves the step's FIFOs in the workshop, in the order of the operands.
bool LaneRunner::isReady(const NumberedStep& step, size_t bytes) const {
  context_.fifos.clear();
  const LinkFormat& format = work_.shots == Shots::none ? context_.format : context_.allPairsFormat;
  const auto open = [&](int port) -> const HostFifo& {
    return context_.fifos.emplace_back(lane_.ports[port], format, work_.protocol, bytes, work_.signature);
  };
  bool ready = true;
  for (const int operand : step.sources) {
    if (!isPort(operand)) continue;
    const HostFifo& source = open(operand);
    if (source.isProxied()) source.tellProxy(cursor_.certainRepeats());
    ready = ready && source.hasArrived();
  }
  for (const int operand : step.destinations) {
    if (isPort(operand)) ready &= open(operand).isAllowed();
  }
  return ready;
}

void LaneRunner::move(const NumberedStep& step, size_t bytes) const {
  const HostFifo* const firstDestination = gatherSources(step, bytes);
  const auto target = [&] { return work_.outputAt(step.chunk, cursor_.offset()); };
  // The result is made in a destination if it can be, which saves a copy.
  std::byte* home = nullptr;
  if (step.destinations[0] != NumberedStep::kOutput) {
    home = firstDestination->window();
  } else if (!bypassesCache(work_)) {
    home = target();
  }
  const std::byte* const result = reduce(step, home != nullptr ? home : context_.staging.result(), bytes);

  const HostFifo* destination = firstDestination;
  for (const int operand : step.destinations) {
    if (isPort(operand)) (destination++)->send(result);
  }
  // After the sends, so that the peers do not wait for it.
  if (std::ranges::count(step.destinations, NumberedStep::kOutput) != 0) copyToOutput(work_, target(), result, bytes);
  for (const HostFifo* source = context_.fifos.data(); source != firstDestination; ++source) source->release();
}

// Lists their data in the workshop, and gives the FIFO that comes after theirs.
const HostFifo* LaneRunner::gatherSources(const NumberedStep& step, size_t bytes) const {
  context_.staging.prepare(step.sources.size(), bytes);
  context_.sources.clear();
  const HostFifo* fifo = context_.fifos.data();
  for (const int operand : step.sources) {
    std::byte* const staged = context_.staging.source(context_.sources.size());
    const std::byte* data = isPort(operand)                    ? (fifo++)->read(staged)
                            : operand == NumberedStep::kOutput ? work_.outputAt(step.chunk, cursor_.offset())
                                                               : work_.inputAt(step.chunk, cursor_.offset());
    if (operand == NumberedStep::kInput && reduction_.scaling != Scaling::none) {
      context_.reducer.scale(reduction_, staged, data, bytes);
      data = staged;
    }
    context_.sources.push_back(data);
  }
  return fifo;
}

// Gives the result, which is at `home` unless there was nothing to compute.
const std::byte* LaneRunner::reduce(const NumberedStep& step, std::byte* home, size_t bytes) const {
  std::span<const std::byte*> sources = context_.sources;
  // Only Direct accumulates. The others round after each source, as on a GPU, and not at `home`: it may be a source.
  for (; work_.shots == Shots::none && sources.size() > 2; sources = sources.subspan(1)) {
    context_.reducer.combine(reduction_, context_.staging.result(), sources.first(2), bytes);
    sources[1] = context_.staging.result();
  }
  if (sources.size() > 1) {
    context_.reducer.combine(reduction_, home, sources, bytes);
    sources[0] = home;
  }
  if (!step.completesReduction || reduction_.divisor == 1) return sources[0];
  context_.reducer.divide(reduction_, home, sources[0], bytes);
  return home;
}

}  // namespace tutti
