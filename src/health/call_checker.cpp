#include "health/call_checker.h"

#include <algorithm>
#include <utility>

#include "base/wire.h"
#include "health/diagnosis.h"

namespace tutti {

CallChecker::CallChecker(const ControlPlane& plane, HealthIo& io, const FlightRecorder& recorder, uint32_t tag)
    : plane_(plane), io_(io), recorder_(recorder), tag_(tag) {
  for (const int child : childrenInTree(plane.rank(), plane.size())) comparisons_[{kCollectiveTrack, child}];
  if (plane.rank() > 0) comparisons_[{kCollectiveTrack, (plane.rank() - 1) / 2}];
}

void CallChecker::exchange(bool withAllTransfers) {
  for (const RecordedCall& call : withAllTransfers ? recorder_.latest() : RecordedCalls()) {
    if (call.isTransfer()) comparisons_[{call.track(), call.root}];
  }
  for (auto& [key, comparison] : comparisons_) {
    if (withAllTransfers || key.first == kCollectiveTrack || !comparison.unchecked.calls.empty())
      sendCheckpoint(key, comparison);
    check(key, comparison);
  }
}

void CallChecker::onMessage(int peer, std::string_view message) {
  auto theirs = wire::decode<PeerCalls>(message);
  validate(theirs.calls, plane_.size());
  wire::require(!theirs.calls.empty(), "it lists no call");
  const Key key{theirs.calls[0].trackAtPeer(peer), peer};
  Comparison& comparison = comparisons_[key];
  comparison.unchecked = std::move(theirs);
  check(key, comparison);
  if (!comparison.unchecked.calls.empty()) sendCheckpoint(key, comparison);
}

void CallChecker::onExitNotice(int peer, const RankStatus& status) {
  for (const RecordedCall& last : status.latest) {
    if (!last.involves(plane_.rank()) || status.hasLostCount) continue;
    RecordedCalls calls;
    std::ranges::copy_if(status.recent, std::back_inserter(calls),
                         [&](const RecordedCall& call) { return call.track() == last.track(); });
    if (calls.empty()) calls.push_back(last);
    const Key key{last.trackAtPeer(peer), peer};
    comparisons_[key].unchecked = {.calls = std::move(calls), .isHistory = true};
    check(key, comparisons_[key]);
  }
}

void CallChecker::sendCheckpoint(const Key& key, Comparison& comparison) {
  const RecordedCall last = recorder_.latestOn(key.first);
  if (recorder_.hasLostCount()) return;
  if (std::exchange(comparison.lastSent, last.number) != last.number) send(key.second, false, {last});
}

// Compares digests at the last call that both ranks have made. The peer's calls are kept until this rank has caught up
// with the last of them, or a difference is found.
void CallChecker::check(const Key& key, Comparison& comparison) {
  const PeerCalls& theirs = comparison.unchecked;
  const uint64_t ours = theirs.calls.empty() ? 0 : recorder_.latestOn(key.first).number;
  const auto beyond = std::ranges::upper_bound(theirs.calls, ours, {}, &RecordedCall::number);
  if (beyond == theirs.calls.begin() || recorder_.hasLostCount()) return;
  const RecordedCall& common = *std::prev(beyond);
  const std::optional<RecordedCall> own = recorder_.find(key.first, common.number);
  const bool differs = own && own->digest != common.digest;
  if (differs && theirs.isHistory) {
    findFirstDifference(key, theirs);
  } else if (differs && !std::exchange(comparison.hasSentHistory, true)) {
    const RecordedCalls history = recorder_.callsOn(key.first);
    send(key.second, true, history.empty() ? RecordedCalls{*own} : history);
  }
  if (differs || beyond == theirs.calls.end()) comparison.unchecked = {};
}

void CallChecker::findFirstDifference(const Key& key, const PeerCalls& theirs) {
  for (const RecordedCall& call : theirs.calls) {
    const std::optional<RecordedCall> own = mismatch_ ? std::nullopt : recorder_.find(key.first, call.number);
    if (!own || own->digest == call.digest) continue;
    std::string text = describeMismatch(plane_, {{plane_.rank(), *own}, {key.second, call}});
    if (text.empty()) {
      text = fmt::format("The calls of {} and {} differ somewhere before {}, further back than their records go.",
                         plane_.nameOf(plane_.rank()), plane_.nameOf(key.second), describe(*own));
    }
    mismatch_ = Mismatch{.collective = call.isTransfer() ? 0 : call.number, .text = text};
  }
}

void CallChecker::send(int peer, bool isHistory, const RecordedCalls& calls) {
  const PeerCalls ours{.calls = calls, .isHistory = isHistory};
  io_.post(peer, tag_, wire::encode(ours), ConnectionMode::persistent);
}

}  // namespace tutti
