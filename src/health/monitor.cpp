#include "health/monitor.h"

#include <bit>

#include "base/log.h"
#include "base/rank_list.h"
#include "bootstrap/encoding.h"
#include "health/diagnosis.h"

namespace tutti {
namespace {

using std::chrono::milliseconds;

constexpr uint32_t kCallsTag = tags::kFirstHealthTag;
constexpr uint32_t kQuestionTag = kCallsTag + 1;
constexpr uint32_t kAnswerTag = kCallsTag + 2;
constexpr uint32_t kAsyncErrorTag = kCallsTag + 3;
constexpr uint32_t kRevokedTag = kCallsTag + 4;

constexpr milliseconds kTick(250);
// Waking costs the caller a system call, so we stay up through short pauses.
constexpr int kTicksUntilSleep = 8;
// Ranks that have all been stuck for this long, each at its last tick, were all stuck at one time.
constexpr milliseconds kLongWait = 2 * kTick;
// A connection that breaks may be the echo of a failure whose verdict is just behind it.
constexpr milliseconds kEchoGrace(100);

constexpr size_t kCallsInAnAnswer = 8;
constexpr size_t kCallsInLastWords = 64;

int ticksToAnswer(bool isUrgent, int ranks) { return (isUrgent ? 2 : 4) + ranks / 256; }

}  // namespace

HealthMonitor::HealthMonitor(ControlPlane& plane, std::string name, std::function<void(const Error&)> onAsyncError)
    : plane_(plane),
      name_(std::move(name)),
      onAsyncError_(std::move(onAsyncError)),
      recorder_(plane.size(), plane.rank()),
      checker_(plane, recorder_, kCallsTag),
      ticker_(Subscription::to([this] { tick(); })) {
  listen(kCallsTag, &HealthMonitor::hearCalls);
  listen(kQuestionTag, &HealthMonitor::hearQuestion);
  listen(kAnswerTag, &HealthMonitor::hearAnswer);
  listen(kAsyncErrorTag, &HealthMonitor::hearAsyncError);
  listen(kRevokedTag, &HealthMonitor::hearLastWords);
  listen(Mailbox::kFarewell, &HealthMonitor::hearLastWords);
  listen(Mailbox::kLost, &HealthMonitor::hearOfLoss);
  registration_.emplace(*this);
}

void HealthMonitor::listen(uint32_t tag, void (HealthMonitor::*hear)(int, std::string_view)) {
  subscriptions_.push_back(plane_.mailbox().subscribe(tag, [this, hear](const Message& message) {
    const int peer = message.sender >= 0 ? message.sender : plane_.rankWith(message.origin).value_or(-1);
    if (peer < 0 || peer >= plane_.size()) return;
    const std::scoped_lock lock(mutex_);
    (this->*hear)(peer, message.body);
  }));
}

// A kernel may start long after its call, and a replay makes none. So a rare look must notice that one waits.
void HealthMonitor::watchKernels(std::shared_ptr<WaitSign> sign) {
  if (!sign || plane_.size() == 1) return;
  {
    const std::scoped_lock lock(mutex_);
    clock_.watchKernels(std::move(sign));
  }
  const milliseconds soonest = std::min({plane_.limits().warning, plane_.limits().call, std::chrono::seconds(60)});
  patrol_ = plane_.mailbox().every(soonest / 4, [this] {
    const std::scoped_lock lock(mutex_);
    if (clock_.kernelHasWaited()) wake();
  });
}

Error HealthMonitor::settle(const Error& error) {
  std::unique_lock lock(mutex_);
  if (error.code() == ncclRemoteError) asyncErrorCame_.wait_for(lock, kEchoGrace, [&] { return isOver(); });
  if (isOver()) return asyncError_.value_or(error);
  const std::string news = fmt::format("{} failed. {}", capitalised(plane_.nameOf(plane_.rank())), error.what());
  plane_.postToAll(kAsyncErrorTag, toOutcome({ncclRemoteError, news}));
  asyncError_ = error;
  lock.unlock();
  // The caller may well end the process next.
  plane_.mailbox().flush();
  return error;
}

void HealthMonitor::depart(ExitReason how, bool hasDrained) {
  std::unique_lock lock(mutex_);
  Finished finished = hasDrained || !clock_.hasKernels() ? Finished::yes : Finished::perhaps;
  const bool cutsKernelShort = (how == ExitReason::aborted || how == ExitReason::revoked) && clock_.kernelHasWaited();
  if (asyncError_ || recorder_.isAtWork() || cutsKernelShort) finished = Finished::no;
  const Bytes words = toBytes(how) + toBytes(finished) + status(kCallsInLastWords).encode();
  hasDeparted_ = true;
  lock.unlock();
  if (how != ExitReason::revoked) return plane_.mailbox().leave(words);
  plane_.mailbox().postToNeighbours({plane_.rank(), kRevokedTag, words});
}

void HealthMonitor::beginStatusQuery() {
  const std::scoped_lock lock(mutex_);
  statusQuery_ = ask(Purpose::statusQuery);
}

bool HealthMonitor::isStatusQueryComplete() {
  const std::scoped_lock lock(mutex_);
  return !statusQuery_ || isComplete(*statusQuery_);
}

std::string HealthMonitor::endStatusQuery() {
  const std::scoped_lock lock(mutex_);
  const std::optional<Inquiry> statusQuery = std::exchange(statusQuery_, std::nullopt);
  if (!statusQuery) return {};
  return fmt::format("Communicator {:#x}{}, rank {} of {}\n{}", plane_.id(), name_.empty() ? "" : " " + name_,
                     plane_.rank(), plane_.size(), describeStatuses(plane_, statusQuery->answers));
}

void HealthMonitor::hearCalls(int peer, std::string_view message) {
  if (isOver()) return;
  checker_.hear(peer, message);
  pursueMismatch();
}

void HealthMonitor::hearQuestion(int peer, std::string_view message) {
  const auto question = fromBytes<Question>(message);
  const RankStatus answer = answerTo(question);
  plane_.post(peer, kAnswerTag, toBytes(question.id) + answer.encode(), Persistence::none);
  if (clock_.kernelHasWaited()) wake();
  if (question.purpose == Purpose::statusQuery) return;
  // Of those who ask the same at once, the lowest goes on.
  if (inquiry_ && inquiry_->question.purpose == question.purpose) {
    if (peer > plane_.rank()) return;
    inquiry_.reset();
  }
  if (question.purpose == Purpose::stall) {
    episode_.isReported = answer.isWaiting();
  } else {
    deferringTicks_ = ticksToAnswer(question.purpose == Purpose::mismatch, plane_.size()) + 2;
    wake();
  }
}

void HealthMonitor::hearAnswer(int peer, std::string_view message) {
  const auto id = take<uint32_t>(message);
  if (statusQuery_ && statusQuery_->question.id == id)
    statusQuery_->answers[peer] = RankStatus::decode(message, plane_.size());
  if (!inquiry_ || inquiry_->question.id != id) return;
  inquiry_->answers[peer] = RankStatus::decode(message, plane_.size());
  if (isComplete(*inquiry_)) conclude();
}

// It is passed on, since its author may not live to tell everybody.
void HealthMonitor::hearAsyncError(int /*peer*/, std::string_view message) {
  if (isOver()) return;
  plane_.mailbox().postToNeighbours({plane_.rank(), kAsyncErrorTag, Bytes(message)});
  accept(errorIn(message));
}

// There are none from a rank whose init failed.
void HealthMonitor::hearLastWords(int peer, std::string_view message) {
  Departure departure{.how = ExitReason::aborted};
  if (!message.empty()) {
    departure.how = std::min(take<ExitReason>(message), ExitReason::revoked);
    departure.finished = take<Finished>(message);
    const RankStatus last = RankStatus::decode(message, plane_.size());
    if (!last.hasCaptured) {
      departure.counts = {last.countOn(kCollectiveTrack), last.countOn(receiveTrack(plane_.rank())),
                          last.countOn(sendTrack(plane_.rank()))};
    }
    if (!isOver()) checker_.hearLastWords(peer, last);
  }
  departures_.emplace(peer, departure);
  pursueMismatch();
  wake();
}

void HealthMonitor::hearOfLoss(int peer, std::string_view /*message*/) {
  departures_.emplace(peer, Departure());
  wake();
}

void HealthMonitor::startTicking() {
  if (!isAwake_.exchange(true) && plane_.size() > 1) plane_.mailbox().callAfter(kTick, ticker_);
}

void HealthMonitor::tick() {
  const std::scoped_lock lock(mutex_);
  if (isOver()) return;
  const uint32_t batchBefore = std::exchange(lastBatch_, recorder_.lastBatch());
  if (clock_.look(kTick)) episode_ = {};
  const bool isWaiting = clock_.waited().count() > 0;
  const bool isBusy = isWaiting || recorder_.isAtWork() || lastBatch_ != batchBefore || inquiry_;
  idleTicks_ = isBusy ? 0 : std::min(idleTicks_ + 1, kTicksUntilSleep + 1);
  deferringTicks_ = std::max(deferringTicks_ - 1, 0);
  if (!maySleep()) plane_.mailbox().callAfter(kTick, ticker_);

  checker_.exchange((isWaiting && !std::exchange(episode_.isChecked, true)) || idleTicks_ == 2);
  if (inquiry_ && (--inquiry_->ticksLeft == 0 || isComplete(*inquiry_))) conclude();
  pursueMismatch();
  if (isWaiting) blameDepartures();
  pursueStall();
}

bool HealthMonitor::maySleep() {
  const bool kernelMayGetStuck = clock_.hasKernels() && (!departures_.empty() || checker_.mismatch());
  if (idleTicks_ <= kTicksUntilSleep || deferringTicks_ > 0 || kernelMayGetStuck) return false;
  isAwake_ = false;
  // A call that was recorded since the look may have found us still awake. The recorder's lock orders the two.
  if (recorder_.lastBatch() != lastBatch_) startTicking();
  return true;
}

void HealthMonitor::blameDepartures() {
  // A rank that left because calls differ is not the cause.
  if (isOver() || departures_.empty() || (checker_.mismatch() && !checker_.mismatch()->involvesGraphs)) return;
  const RecordedCalls batch = recorder_.callsOfBatch(clock_.batch());
  std::optional<std::pair<int, Departure>> first;
  for (auto [rank, departure] : departures_) {
    if (recorder_.hasCaptured()) departure.counts.reset();
    const std::optional<milliseconds> grace = departure.graceFor(batch, rank);
    if (!grace || clock_.waited() < *grace || std::chrono::steady_clock::now() < departure.noticed + *grace) continue;
    if (!first || departure.noticed < first->second.noticed) first = {rank, departure};
  }
  if (!first) return;
  const auto call = std::ranges::find_if(batch, [&](const RecordedCall& each) { return each.involves(first->first); });
  declare({ncclRemoteError,
           fmt::format("{} {}, and rank {} waits for it in {}. Look in that rank's log for the first error.",
                       capitalised(plane_.nameOf(first->first)), describe(first->second.how), plane_.rank(),
                       call == batch.end() ? "an earlier call" : describe(*call))});
}

// Where graphs are involved, calls that differ are an error only once every rank is stuck.
void HealthMonitor::pursueMismatch() {
  const std::optional<Mismatch>& mismatch = checker_.mismatch();
  if (!mismatch || isOver() || inquiry_ || deferringTicks_ > 0) return;
  if (mismatch->involvesGraphs) {
    if (clock_.waited() < std::max(episode_.nextSuspicion, kLongWait)) return;
    episode_.nextSuspicion = 2 * clock_.waited();
  }
  inquiry_ = ask(Purpose::mismatch, mismatch->collective);
  wake();
}

// Higher ranks wait a little longer, so that few ask at once.
void HealthMonitor::pursueStall() {
  if (isOver() || inquiry_ || deferringTicks_ > 0) return;
  const int turn = (static_cast<int>(std::bit_width(static_cast<unsigned>(plane_.rank()))) + 1) / 2;
  const milliseconds waited = clock_.waited() - turn * kTick;
  if (waited >= plane_.limits().call) {
    inquiry_ = ask(Purpose::timeout);
  } else if (waited >= plane_.limits().warning && !std::exchange(episode_.isReported, true)) {
    inquiry_ = ask(Purpose::stall);
  }
}

RankStatus HealthMonitor::status(size_t recentCalls) const {
  RankStatus own{.hasCaptured = recorder_.hasCaptured(),
                 .waited = isOver() ? milliseconds() : clock_.waited(),
                 .latest = recorder_.latest(),
                 .recent = recorder_.recent(recentCalls),
                 .failure = asyncError_ ? asyncError_->what() : ""};
  if (own.isWaiting()) own.waiting = recorder_.callsOfBatch(clock_.batch());
  for (const auto& [rank, departure] : departures_) own.absentees.push_back({rank, departure.how});
  return own;
}

RankStatus HealthMonitor::answerTo(const Question& question) const {
  RankStatus answer = status(kCallsInAnAnswer);
  if (const auto call = recorder_.find(kCollectiveTrack, question.collective)) answer.recent = {*call};
  return answer;
}

HealthMonitor::Inquiry HealthMonitor::ask(Purpose purpose, uint64_t collective) {
  Inquiry inquiry{{collective, ++lastQuestion_, purpose}, RankStatuses(plane_.size())};
  inquiry.ticksLeft = ticksToAnswer(purpose == Purpose::mismatch, plane_.size());
  inquiry.answers[plane_.rank()] = answerTo(inquiry.question);
  plane_.postToAll(kQuestionTag, toBytes(inquiry.question));
  return inquiry;
}

bool HealthMonitor::isComplete(const Inquiry& inquiry) const {
  for (int rank = 0; rank < plane_.size(); ++rank) {
    if (!inquiry.answers[rank] && !departures_.contains(rank)) return false;
  }
  return true;
}

void HealthMonitor::conclude() {
  const std::optional<Inquiry> inquiry = std::exchange(inquiry_, std::nullopt);
  if (!inquiry || isOver()) return;
  const Purpose purpose = inquiry->question.purpose;
  if (const auto& mismatch = checker_.mismatch(); mismatch && purpose == Purpose::mismatch)
    return concludeMismatch(inquiry->answers, *mismatch);
  const TimeLimits& limits = plane_.limits();
  if (clock_.waited() < (purpose == Purpose::stall ? limits.warning : limits.call)) return;  // It has moved since.
  const std::string report = describeStall(plane_, inquiry->answers);
  if (purpose == Purpose::stall) return logWarning(report + " This is a report (TUTTI_STALL_WARN), and no error.");
  declare({ncclRemoteError, fmt::format("Timed out (TUTTI_TIMEOUT={}). {}", limits.call.count(), report)});
}

void HealthMonitor::concludeMismatch(const RankStatuses& answers, const Mismatch& mismatch) {
  const auto isStuck = [](const std::optional<RankStatus>& answer) { return answer && answer->waited >= kLongWait; };
  if (mismatch.involvesGraphs && !std::ranges::all_of(answers, isStuck)) return;
  std::map<int, RecordedCall> calls;
  for (int rank = 0; rank < plane_.size(); ++rank) {
    const std::optional<RankStatus>& answer = answers[rank];
    if (!answer) continue;
    for (const RecordedCall& call : answer->recent) {
      if (!call.isTransfer() && call.number == mismatch.collective) calls[rank] = call;
    }
  }
  const std::string text = describeMismatch(plane_, calls);
  declare({ncclInvalidUsage, text.empty() ? mismatch.text : text});
}

void HealthMonitor::declare(const Error& error) {
  plane_.postToAll(kAsyncErrorTag, toOutcome(error));
  accept(error);
}

void HealthMonitor::accept(const Error& asyncError) {
  asyncError_ = asyncError;
  asyncErrorCame_.notify_all();
  onAsyncError_(asyncError);
}

}  // namespace tutti
