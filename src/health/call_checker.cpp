#include "health/call_checker.h"

#include <algorithm>

#include "bootstrap/encoding.h"
#include "health/diagnosis.h"

namespace tutti {

CallChecker::CallChecker(ControlPlane& plane, const FlightRecorder& recorder, uint32_t tag)
    : plane_(plane), recorder_(recorder), tag_(tag) {
  for (const int child : childrenInTree(plane.rank(), plane.size())) dialogues_[{kCollectiveTrack, child}];
  if (plane.rank() > 0) dialogues_[{kCollectiveTrack, (plane.rank() - 1) / 2}];
}

void CallChecker::exchange(bool withAllTransfers) {
  for (const RecordedCall& call : withAllTransfers ? recorder_.latest() : RecordedCalls()) {
    if (call.isTransfer()) dialogues_[{call.track(), call.root}];
  }
  for (auto& [key, dialogue] : dialogues_) {
    if (withAllTransfers || key.first == kCollectiveTrack || !dialogue.unchecked.calls.empty()) tell(key, dialogue);
    check(key, dialogue);
  }
}

void CallChecker::hear(int peer, std::string_view message) {
  const bool isWhole = take<uint8_t>(message) != 0;
  const bool hasCaptured = take<uint8_t>(message) != 0;
  RecordedCalls calls = takeCalls(message, plane_.size());
  const Key key{calls.at(0).trackAtPeer(peer), peer};
  Dialogue& dialogue = dialogues_[key];
  dialogue.unchecked = {std::move(calls), isWhole, hasCaptured};
  check(key, dialogue);
  if (!dialogue.unchecked.calls.empty()) tell(key, dialogue);
}

void CallChecker::hearLastWords(int peer, const RankStatus& status) {
  for (const RecordedCall& last : status.latest) {
    if (!last.involves(plane_.rank())) continue;
    RecordedCalls calls;
    std::ranges::copy_if(status.recent, std::back_inserter(calls),
                         [&](const RecordedCall& call) { return call.track() == last.track(); });
    if (calls.empty()) calls.push_back(last);
    const Key key{last.trackAtPeer(peer), peer};
    dialogues_[key].unchecked = {std::move(calls), true, status.hasCaptured};
    check(key, dialogues_[key]);
  }
}

void CallChecker::tell(const Key& key, Dialogue& dialogue) {
  const RecordedCall last = recorder_.latestOn(key.first);
  if (std::exchange(dialogue.told, last.number) != last.number) send(key.second, false, {last});
}

// An account is kept until we have come as far as its last call.
void CallChecker::check(const Key& key, Dialogue& dialogue) {
  const Account& theirs = dialogue.unchecked;
  const uint64_t ours = theirs.calls.empty() ? 0 : recorder_.latestOn(key.first).number;
  const auto beyond = std::ranges::upper_bound(theirs.calls, ours, {}, &RecordedCall::number);
  if (beyond == theirs.calls.begin()) return;
  const RecordedCall& common = *std::prev(beyond);
  const std::optional<RecordedCall> own = recorder_.find(key.first, common.number);
  const bool differs = own && own->digest != common.digest;
  if (differs && theirs.isWhole) {
    findFirstDifference(key, theirs);
  } else if (differs && !std::exchange(dialogue.hasSentWhole, true)) {
    const RecordedCalls whole = recorder_.callsOn(key.first);
    send(key.second, true, whole.empty() ? RecordedCalls{*own} : whole);
  }
  if (differs || beyond == theirs.calls.end()) dialogue.unchecked = {};
}

void CallChecker::findFirstDifference(const Key& key, const Account& theirs) {
  for (const RecordedCall& call : theirs.calls) {
    const std::optional<RecordedCall> own = mismatch_ ? std::nullopt : recorder_.find(key.first, call.number);
    if (!own || own->digest == call.digest) continue;
    std::string text = describeMismatch(plane_, {{plane_.rank(), *own}, {key.second, call}});
    if (text.empty()) {
      text = fmt::format("The calls of {} and {} differ somewhere before {}, further back than their records go.",
                         plane_.nameOf(plane_.rank()), plane_.nameOf(key.second), describe(*own));
    }
    mismatch_ = {call.isTransfer() ? 0 : call.number, theirs.hasCaptured || recorder_.hasCaptured(), text};
  }
}

void CallChecker::send(int peer, bool isWhole, const RecordedCalls& calls) {
  plane_.post(peer, tag_, toBytes<uint8_t>(isWhole) + toBytes<uint8_t>(recorder_.hasCaptured()) + toCounted(calls));
}

}  // namespace tutti
