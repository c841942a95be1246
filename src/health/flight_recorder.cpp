#include "health/flight_recorder.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tutti {

FlightRecorder::FlightRecorder(int ranks, int rank, std::shared_ptr<ExecutorStatus> status)
    : rank_(rank), status_(std::move(status)), latest_(sendTrack(ranks)) {
  ring_.reserve(kCapacity);
}

// It reads latest_ without the lock, which is safe because on the host only the calling thread ever writes it.
void FlightRecorder::stamp(std::span<Call> calls, Backend backend) const {
  auto number = static_cast<uint32_t>(backend == Backend::host ? latest_[kCollectiveTrack].number : 0);
  for (Call& call : calls) {
    if (!call.isTransfer()) call.context = scramble(call.arguments()) + signatureTerm(++number);
  }
}

BatchInfo FlightRecorder::record(std::span<const Call> calls, StartId graph) {
  const std::scoped_lock lock(mutex_);
  if (!graphs_.empty() || !queued_.empty()) readStartLog();
  BatchInfo batch{.number = lastBatch_ = std::max(lastBatch_ + 1, 1U)};
  const bool isCaptured = graph != kNoStart;
  const bool isDeferred = !hasLostCount_ && (!graphs_.empty() || !queued_.empty());
  RecordedCalls& list = isCaptured ? callsOfCapture(graph) : queued_;
  const size_t before = list.size();
  for (const Call& call : calls) {
    if (!call.isTransfer()) ++batch.collectives;
    // A transfer to this rank itself has no matching call at a peer.
    if (!call.isTransfer() || call.root != rank_) list.push_back(entryFor(call, isCaptured));
  }
  if (!isCaptured && !isDeferred) {
    append(queued_);
    queued_.clear();
  }
  if (isCaptured && (capturedSinceForgetting_ += calls.size()) >= kCapturedCallsKept) forgetUnusedGraphs();
  batch.logsStart = !isCaptured && list.size() > before;
  notePoll(false);
  isAtWork_.store(true, std::memory_order_relaxed);
  return batch;
}

// Until it is recorded, a call has the lowest number that it can get.
RecordedCall FlightRecorder::entryFor(const Call& call, bool isCaptured) const {
  RecordedCall entry{.blockBytes = call.blockBytes,
                     .batch = lastBatch_,
                     .root = call.root,
                     .op = call.op,
                     .layout = call.layout,
                     .type = static_cast<uint16_t>(call.type),
                     .collective = call.collective,
                     .isCaptured = isCaptured};
  entry.number = latest_[entry.track()].number + 1;
  return entry;
}

void FlightRecorder::append(std::span<RecordedCall> calls) {
  if (calls.size() > capacity_) {
    std::rotate(ring_.begin(), ring_.begin() + static_cast<ptrdiff_t>(next_), ring_.end());
    next_ = ring_.size();
    capacity_ = calls.size();
  }
  for (RecordedCall& call : calls) {
    RecordedCall& last = latest_[call.track()];
    call.number = last.number + 1;
    call.digest = scramble(last.digest + call.arguments() + call.layout);
    last = call;
    if (ring_.size() < capacity_) ring_.emplace_back();
    ring_[next_] = call;
    next_ = next_ + 1 == capacity_ ? 0 : next_ + 1;
  }
  recorded_ += calls.size();
}

RecordedCalls& FlightRecorder::callsOfCapture(StartId graph) {
  CapturedGraph& captured = graphs_[graph];
  captured.lastUse = ++graphUses_;
  return captured.calls;
}

void FlightRecorder::forgetUnusedGraphs() {
  std::map<uint64_t, StartId, std::greater<>> newestFirst;
  for (const auto& [id, graph] : graphs_) newestFirst.emplace(graph.lastUse, id);
  size_t kept = 0;
  for (const auto& [lastUse, id] : newestFirst) {
    if (kept >= kCapturedCallsKept)
      graphs_.erase(id);
    else
      kept += std::max<size_t>(graphs_[id].calls.size(), 1);
  }
  capturedSinceForgetting_ = 0;
}

void FlightRecorder::catchUp() {
  const std::scoped_lock lock(mutex_);
  readStartLog();
}

void FlightRecorder::readStartLog() {
  while (!hasLostCount_ && (!graphs_.empty() || !queued_.empty())) {
    const uint32_t number = startsRead_ + 1;
    const uint64_t entry = std::atomic_ref(status_->starts[number % ExecutorStatus::kStartsKept]).load();
    const auto lead = static_cast<int32_t>(static_cast<uint32_t>(entry >> 32) - number);
    if (lead < 0) return;
    startsRead_ = number;
    if (lead == 0 && recordStart(static_cast<StartId>(entry))) continue;
    hasLostCount_ = true;
    queued_.clear();
    firstQueued_ = 0;
  }
}

// Returns false if it knows no such batch or graph.
bool FlightRecorder::recordStart(StartId start) {
  if (start != kDirectStart) {
    const auto graph = graphs_.find(start);
    if (graph == graphs_.end()) return false;
    graph->second.lastUse = ++graphUses_;
    append(graph->second.calls);
    return true;
  }
  const std::span<RecordedCall> left = std::span(queued_).subspan(firstQueued_);
  if (left.empty()) return false;
  const auto end = std::ranges::find_if(left, [&](const RecordedCall& call) { return call.batch != left[0].batch; });
  append({left.begin(), end});
  firstQueued_ += end - left.begin();
  if (2 * firstQueued_ >= queued_.size())
    queued_.erase(queued_.begin(), queued_.begin() + static_cast<ptrdiff_t>(std::exchange(firstQueued_, 0)));
  return true;
}

bool FlightRecorder::isDeferring() const {
  const std::scoped_lock lock(mutex_);
  return !graphs_.empty() || !queued_.empty();
}

uint64_t FlightRecorder::activity() const {
  const std::scoped_lock lock(mutex_);
  return recorded_ + lastBatch_;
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
    const RecordedCall& call = ring_[(next_ + ring_.size() - age) % ring_.size()];
    if (wanted(call)) calls.push_back(call);
  }
  std::ranges::reverse(calls);
  return calls;
}

std::optional<RecordedCall> FlightRecorder::find(Track track, uint64_t number) const {
  if (const RecordedCall last = latestOn(track); number >= last.number)
    return number == last.number && number != 0 ? std::optional(last) : std::nullopt;
  const RecordedCalls found =
      select(1, [&](const RecordedCall& call) { return call.number == number && call.track() == track; });
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

RecordedCalls FlightRecorder::callsOn(Track track) const {
  return select(SIZE_MAX, [&](const RecordedCall& call) { return call.track() == track; });
}

RecordedCalls FlightRecorder::callsOfBatch(uint32_t batch) const {
  const auto isOfBatch = [&](const RecordedCall& call) { return call.batch == batch; };
  RecordedCalls deferred;
  std::unique_lock lock(mutex_);
  for (const auto& [id, graph] : graphs_) std::ranges::copy_if(graph.calls, std::back_inserter(deferred), isOfBatch);
  std::ranges::copy_if(std::span(queued_).subspan(firstQueued_), std::back_inserter(deferred), isOfBatch);
  lock.unlock();
  return deferred.empty() ? select(SIZE_MAX, isOfBatch) : deferred;
}

RecordedCalls FlightRecorder::recent(size_t most) const {
  return select(most, [](const RecordedCall&) { return true; });
}

}  // namespace tutti
