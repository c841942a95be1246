#include "health/flight_recorder.h"

#include <algorithm>

namespace tutti {

FlightRecorder::FlightRecorder(int ranks, int rank) : rank_(rank), latest_(sendTrack(ranks)) {
  ring_.reserve(kCapacity);
}

// It reads latest_ without the lock, which is safe because only the calling thread ever writes it.
void FlightRecorder::stamp(std::span<Call> calls, bool inOrder) const {
  uint64_t number = latest_[kCollectiveTrack].number;
  for (Call& call : calls) {
    if (!call.isTransfer()) call.context = scramble(call.arguments() + (inOrder ? ++number : 0));
  }
}

uint32_t FlightRecorder::record(std::span<const Call> calls, bool isCaptured) {
  if (isCaptured) hasCaptured_ = true;
  const std::scoped_lock lock(mutex_);
  lastBatch_ = std::max(lastBatch_ + 1, 1U);
  for (const Call& call : calls) {
    // An empty transfer, or one to this rank itself, reaches no peer and so has no matching call there.
    if (call.isTransfer() && (call.blockBytes == 0 || call.root == rank_)) continue;
    RecordedCall entry{.blockBytes = call.blockBytes,
                       .batch = lastBatch_,
                       .root = call.root,
                       .op = call.op,
                       .type = static_cast<uint16_t>(call.type),
                       .collective = call.collective,
                       .isCaptured = isCaptured};
    RecordedCall& last = latest_[entry.track()];
    entry.number = last.number + 1;
    entry.digest = scramble(last.digest + call.arguments());
    last = entry;
    if (ring_.size() < kCapacity) ring_.emplace_back();
    ring_[recorded_++ % kCapacity] = entry;
  }
  notePoll(false);
  isAtWork_.store(true, std::memory_order_relaxed);
  return lastBatch_;
}

uint32_t FlightRecorder::lastBatch() const {
  const std::scoped_lock lock(mutex_);
  return lastBatch_;
}

RecordedCalls FlightRecorder::latest() const {
  RecordedCalls calls;
  const std::scoped_lock lock(mutex_);
  std::ranges::copy_if(latest_, std::back_inserter(calls), &RecordedCall::number);
  return calls;
}

RecordedCall FlightRecorder::latestOn(Track track) const {
  const std::scoped_lock lock(mutex_);
  return latest_.at(track);
}

// Returns the newest `most` calls for which `wanted` holds, oldest first.
template <class Wanted>
RecordedCalls FlightRecorder::select(size_t most, Wanted wanted) const {
  RecordedCalls calls;
  const std::scoped_lock lock(mutex_);
  for (size_t age = 1; age <= ring_.size() && calls.size() < most; ++age) {
    const RecordedCall& call = ring_[(recorded_ - age) % kCapacity];
    if (wanted(call)) calls.push_back(call);
  }
  std::ranges::reverse(calls);
  return calls;
}

std::optional<RecordedCall> FlightRecorder::find(Track track, uint64_t number) const {
  if (const RecordedCall last = latestOn(track); number >= last.number || number + kCapacity < last.number)
    return number == last.number && number != 0 ? std::optional(last) : std::nullopt;
  const RecordedCalls found =
      select(1, [&](const RecordedCall& call) { return call.number == number && call.track() == track; });
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

RecordedCalls FlightRecorder::callsOn(Track track) const {
  return select(kCapacity, [&](const RecordedCall& call) { return call.track() == track; });
}

RecordedCalls FlightRecorder::callsOfBatch(uint32_t batch) const {
  return select(kCapacity, [&](const RecordedCall& call) { return call.batch == batch; });
}

RecordedCalls FlightRecorder::recent(size_t most) const {
  return select(most, [](const RecordedCall&) { return true; });
}

}  // namespace tutti
