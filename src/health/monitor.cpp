#include "health/monitor.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/log.h"
#include "base/rank_list.h"
#include "base/wire.h"
#include "health/diagnosis.h"

namespace tutti {
namespace {

using std::chrono::milliseconds;

constexpr uint32_t kCallsTag = tags::kFirstHealthTag;
constexpr uint32_t kStatusRequestTag = kCallsTag + 1;
constexpr uint32_t kStatusReplyTag = kCallsTag + 2;
constexpr uint32_t kAsyncErrorTag = kCallsTag + 3;
constexpr uint32_t kRevokedTag = kCallsTag + 4;
constexpr uint32_t kNewsTag = kCallsTag + 5;

constexpr milliseconds kTick(250);
// Waking the monitor costs the calling thread a system call, so it keeps ticking through short pauses between calls.
constexpr int kTicksUntilSleep = 8;
// If every rank has waited this long for links, they are not just slow to make them.
constexpr milliseconds kLongWait(2000);
// A data connection often breaks because its peer has failed, and the peer's own error, which is the better one to
// report, may be just behind. So a remote error waits this long for it.
constexpr milliseconds kRootCauseWait(100);

constexpr milliseconds kNewsDelay(50);

constexpr size_t kCallsInReply = 8;
constexpr size_t kCallsInExitNotice = 64;

// How long a status query waits for its replies.
int ticksToReply(bool isUrgent, int ranks) { return (isUrgent ? 2 : 4) + ranks / 256; }

}  // namespace

HealthMonitor::HealthMonitor(const ControlPlane& plane, std::unique_ptr<HealthIo> io, const Subject& subject,
                             std::function<void(const Error&)> onAsyncError)
    : plane_(plane),
      io_(std::move(io)),
      name_(subject.name),
      hasKernels_(subject.backend == Backend::cuda),
      onAsyncError_(std::move(onAsyncError)),
      recorder_(plane.size(), plane.rank(), subject.status),
      waitClock_(recorder_, subject.status, plane.size()),
      checker_(plane, *io_, recorder_, kCallsTag),
      ticker_(Subscription::to([this] { tick(); })),
      newsTimer_(Subscription::to([this] {
        const std::scoped_lock lock(mutex_);
        sendNews();
      })) {
  listen(kCallsTag, &HealthMonitor::onCalls);
  listen(kStatusRequestTag, &HealthMonitor::onStatusRequest);
  listen(kStatusReplyTag, &HealthMonitor::onStatusReply);
  listen(kAsyncErrorTag, &HealthMonitor::onPeerError);
  listen(kRevokedTag, &HealthMonitor::onExitNotice);
  listen(kNewsTag, &HealthMonitor::onNews);
  listen(Mailbox::kLeft, &HealthMonitor::onExitNotice);
  listen(Mailbox::kLost, &HealthMonitor::onConnectionLost);
  if (hasKernels_ && plane.size() > 1) watchKernels();
}

void HealthMonitor::listen(uint32_t tag, void (HealthMonitor::*handler)(int, std::string_view)) {
  subscriptions_.push_back(io_->subscribe(tag, [this, handler](const Message& message) {
    const int peer = message.sender >= 0 ? message.sender : plane_.rankWith(message.origin).value_or(-1);
    if (peer < 0 || peer >= plane_.size()) return;
    const std::scoped_lock lock(mutex_);
    (this->*handler)(peer, message.body);
  }));
}

// A kernel may start long after its call, so the monitor may be asleep when a
// kernel gets stuck. A slow timer therefore checks for a waiting kernel, and wakes the monitor.
void HealthMonitor::watchKernels() {
  const milliseconds soonest = std::min({plane_.limits().warning, plane_.limits().call, std::chrono::seconds(60)});
  kernelPoll_ = io_->every(soonest / 4, [this] {
    const std::scoped_lock lock(mutex_);
    if (waitClock_.kernelHasWaited()) wake();
  });
}

std::optional<Error> HealthMonitor::findDeparted(const std::vector<int>& among, bool blamesRevoked) {
  const std::scoped_lock lock(mutex_);
  const std::pair<const int, Departure>* first = nullptr;
  for (const auto& each : departures_) {
    const auto& [rank, departure] = each;
    if (departure.how == ExitReason::revoked && !blamesRevoked) continue;
    // A rank may leave as soon as its own call has returned, which can be a moment before ours does.
    if (io_->now() < departure.noticed + Departure::kShortGrace || std::ranges::count(among, rank) == 0) continue;
    if (first == nullptr || departure.noticed < first->second.noticed) first = &each;
  }
  if (first == nullptr) return std::nullopt;
  return Error(ncclRemoteError,
               fmt::format("{} {}, and rank {} waits for it in a split or shrink.",
                           capitalised(plane_.nameOf(first->first)), describe(first->second.how), plane_.rank()));
}

Error HealthMonitor::reportFailure(const Error& error) {
  std::unique_lock lock(mutex_);
  if (error.code() == ncclRemoteError) asyncErrorSet_.wait_for(lock, kRootCauseWait, [&] { return isOver(); });
  if (isOver()) return asyncError_.value_or(error);
  const std::string text = fmt::format("{} failed. {}", capitalised(plane_.nameOf(plane_.rank())), error.what());
  postToAll(kAsyncErrorTag, wire::encode(RemoteError{ncclRemoteError, text}));
  asyncError_ = error;
  lock.unlock();
  // The application may exit as soon as it has the error, so the messages must be out first.
  io_->flush();
  return error;
}

void HealthMonitor::announceExit(ExitReason how, bool hasDrained) {
  std::unique_lock lock(mutex_);
  recorder_.catchUp();
  sendNews();
  Finished finished = hasDrained || !hasKernels_ ? Finished::yes : Finished::perhaps;
  const bool cutsKernelShort =
      (how == ExitReason::aborted || how == ExitReason::revoked) && waitClock_.kernelHasWaited();
  if (asyncError_ || recorder_.isAtWork() || cutsKernelShort) finished = Finished::no;
  const Bytes notice = wire::encode(ExitNotice{how, finished, status(kCallsInExitNotice)});
  hasExited_ = true;
  lock.unlock();
  if (how != ExitReason::revoked) return io_->leave(notice);
  io_->postToNeighbours(kRevokedTag, notice);
}

void HealthMonitor::beginStatusQuery() {
  const std::scoped_lock lock(mutex_);
  commandQuery_ = startQuery(Purpose::statusCommand);
}

bool HealthMonitor::isStatusQueryComplete() {
  const std::scoped_lock lock(mutex_);
  return !commandQuery_ || isComplete(*commandQuery_);
}

std::string HealthMonitor::endStatusQuery() {
  const std::scoped_lock lock(mutex_);
  const std::optional<StatusQuery> query = std::exchange(commandQuery_, std::nullopt);
  if (!query) return {};
  return fmt::format("Communicator {:#x}{}, rank {} of {}\n{}", plane_.id(), name_.empty() ? "" : " " + name_,
                     plane_.rank(), plane_.size(), describeStatuses(plane_, query->replies));
}

void HealthMonitor::onCalls(int peer, std::string_view message) {
  if (isOver()) return;
  recorder_.catchUp();
  checker_.onMessage(peer, message);
  checkMismatch();
}

void HealthMonitor::onStatusRequest(int peer, std::string_view message) {
  const auto request = wire::decode<StatusRequest>(message);
  recorder_.catchUp();
  const RankStatus reply = replyTo(request);
  io_->post(peer, kStatusReplyTag, wire::encode(StatusReply{request.id, reply}), ConnectionMode::oneShot);
  if (waitClock_.kernelHasWaited()) wake();
  if (request.purpose == Purpose::statusCommand || request.purpose == Purpose::capture) return;
  // If several ranks run a query for the same purpose at once, only the lowest of them goes on.
  if (query_ && query_->request.purpose == request.purpose) {
    if (peer > plane_.rank()) return;
    query_.reset();
  }
  if (request.purpose == Purpose::stall) {
    wait_.isReported = reply.isWaiting();
  } else {
    deferringTicks_ = ticksToReply(request.purpose == Purpose::mismatch, plane_.size()) + 2;
    wake();
  }
}

void HealthMonitor::onStatusReply(int peer, std::string_view message) {
  auto reply = wire::decode<StatusReply>(message);
  validate(reply.status, plane_.size());
  if (commandQuery_ && commandQuery_->request.id == reply.id) commandQuery_->replies[peer] = reply.status;
  if (!query_ || query_->request.id != reply.id) return;
  query_->replies[peer] = std::move(reply.status);
  if (isComplete(*query_)) finishQuery();
}

// The error is forwarded to our neighbours, because the rank that found it may exit before it has told every rank.
void HealthMonitor::onPeerError(int /*peer*/, std::string_view message) {
  if (isOver()) return;
  const Error error = wire::decode<RemoteError>(message).toError();
  io_->postToNeighbours(kAsyncErrorTag, Bytes(message));
  setAsyncError(error);
}

// The notice is empty if the peer's init failed.
void HealthMonitor::onExitNotice(int peer, std::string_view message) {
  Departure departure{.how = ExitReason::aborted, .finished = Finished::no, .noticed = io_->now()};
  if (!message.empty()) {
    const auto notice = wire::decode<ExitNotice>(message);
    const RankStatus& last = notice.status;
    validate(last, plane_.size());
    departure.how = std::min(notice.how, ExitReason::revoked);
    departure.finished = notice.finished;
    if (!last.hasLostCount) {
      departure.counts = Departure::Counts{.collectives = last.countOn(kCollectiveTrack),
                                           .recvsFromUs = last.countOn(receiveTrack(plane_.rank())),
                                           .sendsToUs = last.countOn(sendTrack(plane_.rank()))};
    }
    if (!isOver()) checker_.onExitNotice(peer, last);
  }
  noteDeparture(peer, departure);
  // The news may have come through other ranks first, and says less than the notice.
  if (departure.counts) departures_.at(peer).counts = departure.counts;
  checkMismatch();
}

void HealthMonitor::onConnectionLost(int peer, std::string_view /*message*/) {
  noteDeparture(peer, {.how = ExitReason::died, .noticed = io_->now()});
}

void HealthMonitor::onNews(int /*peer*/, std::string_view message) {
  for (const DepartureNews& news : wire::decode<std::vector<DepartureNews>>(message)) {
    wire::require(news.rank >= 0 && news.rank < plane_.size() && news.how <= ExitReason::revoked,
                  "it names an unknown rank");
    Departure departure{.how = news.how, .finished = news.finished, .noticed = io_->now()};
    if (news.collectives) departure.counts = Departure::Counts{.collectives = *news.collectives};
    if (news.rank != plane_.rank()) noteDeparture(news.rank, departure);
  }
}

// A death is passed on at once. At the end of a healthy job all ranks leave, so other news is collected for a moment.
void HealthMonitor::noteDeparture(int rank, const Departure& departure) {
  const auto [entry, isNew] = departures_.emplace(rank, departure);
  if (!isNew && (entry->second.how != ExitReason::revoked || departure.how == ExitReason::revoked)) return;
  entry->second.how = departure.how;
  DepartureNews& news = unsentNews_.emplace_back(DepartureNews{rank, departure.how, departure.finished});
  if (departure.counts) news.collectives = departure.counts->collectives;
  if (departure.how == ExitReason::died) {
    sendNews();
  } else if (unsentNews_.size() == 1) {
    io_->callAfter(kNewsDelay, newsTimer_);
  }
  wake();
}

void HealthMonitor::sendNews() {
  if (!unsentNews_.empty()) io_->postToNeighbours(kNewsTag, wire::encode(std::exchange(unsentNews_, {})));
}

void HealthMonitor::startTicking() {
  if (!isAwake_.exchange(true) && plane_.size() > 1) io_->callAfter(kTick, ticker_);
}

void HealthMonitor::tick() {
  const std::scoped_lock lock(mutex_);
  if (isOver()) return;
  recorder_.catchUp();
  const uint64_t activityBefore = std::exchange(activity_, recorder_.activity());
  if (waitClock_.sample(kTick)) wait_ = {};
  const bool isWaiting = waitClock_.waited().count() > 0;
  const bool isBusy = isWaiting || recorder_.isAtWork() || activity_ != activityBefore || query_;
  idleTicks_ = isBusy ? 0 : std::min(idleTicks_ + 1, kTicksUntilSleep + 1);
  deferringTicks_ = std::max(deferringTicks_ - 1, 0);
  if (!maySleep()) io_->callAfter(kTick, ticker_);

  // Send and Recv tracks are compared once in each wait, and once when the rank has become idle.
  checker_.exchange((isWaiting && !std::exchange(wait_.isChecked, true)) || idleTicks_ == 2);
  if (query_ && (--query_->ticksLeft == 0 || isComplete(*query_))) finishQuery();
  checkMismatch();
  if (isWaiting) checkDepartures();
  if (waitClock_.isThreadWaiting()) checkCapture();
  checkStall();
}

// Returns true, and marks the monitor as asleep, if nothing needs another tick.
bool HealthMonitor::maySleep() {
  const bool kernelMayGetStuck = hasKernels_ && (!departures_.empty() || checker_.mismatch());
  if (idleTicks_ <= kTicksUntilSleep || deferringTicks_ > 0 || kernelMayGetStuck || recorder_.isDeferring())
    return false;
  isAwake_ = false;
  // A call that was recorded during this tick may have seen isAwake_ still set, and so not woken us. The recorder's
  // lock orders the two: either that call sees the flag cleared, or we see its batch here.
  if (recorder_.activity() != activity_) startTicking();
  return true;
}

void HealthMonitor::checkDepartures() {
  // If calls differ, a peer has probably left because of that, and the mismatch is the error to report.
  if (isOver() || departures_.empty() || checker_.mismatch()) return;
  const RecordedCalls batch = recorder_.callsOfBatch(waitClock_.batch());
  // A kernel can wait in a batch that so many have followed that the recorder has lost it. Any call may then be the
  // one.
  const RecordedCalls suspects = batch.empty() ? recorder_.latest() : batch;
  std::optional<std::pair<int, Departure>> first;
  for (auto [rank, departure] : departures_) {
    if (recorder_.hasLostCount()) departure.counts.reset();
    const std::optional<milliseconds> grace = departure.graceFor(suspects, rank, waitClock_.awaits(rank));
    if (!grace || waitClock_.waited() < *grace || io_->now() < departure.noticed + *grace) continue;
    if (!first || departure.noticed < first->second.noticed) first = {rank, departure};
  }
  if (!first) return;
  const auto call = std::ranges::find_if(batch, [&](const RecordedCall& each) { return each.involves(first->first); });
  broadcastError({ncclRemoteError,
                  fmt::format("{} {}, and rank {} waits for it in {}. Look in that rank's log for the first error.",
                              capitalised(plane_.nameOf(first->first)), describe(first->second.how), plane_.rank(),
                              call == batch.end() ? "an earlier call" : describe(*call))});
}

void HealthMonitor::checkMismatch() {
  const std::optional<Mismatch>& mismatch = checker_.mismatch();
  if (!mismatch || isOver() || query_ || deferringTicks_ > 0) return;
  query_ = startQuery(Purpose::mismatch, mismatch->collective);
  wake();
}

// A call that is being captured does not run, but may wait for links. Ranks may capture their graphs in different
// orders, so there calls that differ are wrong only if every rank waits for links. It asks again whenever the wait has
// doubled.
void HealthMonitor::checkCapture() {
  if (isOver() || query_ || deferringTicks_ > 0 || waitClock_.waited() < std::max(wait_.nextCaptureQuery, kLongWait))
    return;
  wait_.nextCaptureQuery = 2 * waitClock_.waited();
  const RecordedCalls batch = recorder_.callsOfBatch(recorder_.lastBatch());
  if (!batch.empty() && batch[0].isCaptured) query_ = startQuery(Purpose::capture);
}

// Higher ranks start their query a few ticks later, so that usually only one rank queries the whole job.
void HealthMonitor::checkStall() {
  if (isOver() || query_ || deferringTicks_ > 0) return;
  const int stagger = (static_cast<int>(std::bit_width(static_cast<unsigned>(plane_.rank()))) + 1) / 2;
  const milliseconds waited = waitClock_.waited() - stagger * kTick;
  if (waited >= plane_.limits().call) {
    query_ = startQuery(Purpose::timeout);
  } else if (waited >= plane_.limits().warning && !std::exchange(wait_.isReported, true)) {
    query_ = startQuery(Purpose::stall);
  }
}

RankStatus HealthMonitor::status(size_t recentCalls) const {
  RankStatus own{.hasLostCount = recorder_.hasLostCount(),
                 .waited = isOver() ? milliseconds() : waitClock_.waited(),
                 .isIssuing = waitClock_.isThreadWaiting(),
                 .latest = recorder_.latest(),
                 .recent = recorder_.recent(recentCalls),
                 .failure = asyncError_ ? asyncError_->what() : ""};
  if (own.isWaiting()) own.waiting = recorder_.callsOfBatch(waitClock_.batch());
  for (const auto& [rank, departure] : departures_) own.departed.push_back({rank, departure.how});
  return own;
}

RankStatus HealthMonitor::replyTo(const StatusRequest& request) const {
  RankStatus reply = status(kCallsInReply);
  if (const auto call = recorder_.find(kCollectiveTrack, request.collective)) reply.recent = {*call};
  return reply;
}

HealthMonitor::StatusQuery HealthMonitor::startQuery(Purpose purpose, uint64_t collective) {
  StatusQuery query{.request = {.collective = collective, .id = ++lastRequestId_, .purpose = purpose},
                    .replies = RankStatuses(plane_.size()),
                    .ticksLeft = ticksToReply(purpose == Purpose::mismatch, plane_.size())};
  query.replies[plane_.rank()] = replyTo(query.request);
  postToAll(kStatusRequestTag, wire::encode(query.request));
  return query;
}

bool HealthMonitor::isComplete(const StatusQuery& query) const {
  for (int rank = 0; rank < plane_.size(); ++rank) {
    if (!query.replies[rank] && !departures_.contains(rank)) return false;
  }
  return true;
}

void HealthMonitor::finishQuery() {
  const std::optional<StatusQuery> query = std::exchange(query_, std::nullopt);
  if (!query || isOver()) return;
  const Purpose purpose = query->request.purpose;
  if (const auto& mismatch = checker_.mismatch(); mismatch && purpose == Purpose::mismatch)
    return reportMismatch(query->replies, *mismatch);
  if (purpose == Purpose::capture) return reportCaptureMismatch(query->replies);
  const TimeLimits& limits = plane_.limits();
  // This rank may have made progress while the query ran.
  if (waitClock_.waited() < (purpose == Purpose::stall ? limits.warning : limits.call)) return;
  const std::string report = describeStall(plane_, query->replies);
  if (purpose == Purpose::stall) return logWarning(report + " This is a report (TUTTI_STALL_WARN), and no error.");
  broadcastError({ncclRemoteError, fmt::format("Timed out (TUTTI_TIMEOUT={}). {}", limits.call.count(), report)});
}

void HealthMonitor::reportMismatch(const RankStatuses& replies, const Mismatch& mismatch) {
  std::map<int, RecordedCall> calls;
  for (int rank = 0; rank < plane_.size(); ++rank) {
    const std::optional<RankStatus>& reply = replies[rank];
    if (!reply) continue;
    for (const RecordedCall& call : reply->recent) {
      if (!call.isTransfer() && call.number == mismatch.collective) calls[rank] = call;
    }
  }
  const std::string text = describeMismatch(plane_, calls);
  broadcastError({ncclInvalidUsage, text.empty() ? mismatch.text : text});
}

void HealthMonitor::reportCaptureMismatch(const RankStatuses& replies) {
  std::map<int, RecordedCall> calls;
  for (int rank = 0; rank < plane_.size(); ++rank) {
    const std::optional<RankStatus>& reply = replies[rank];
    if (!reply || !reply->isIssuing || reply->waited < kLongWait) return;
    const auto call = std::ranges::find(reply->waiting, kCollectiveTrack, &RecordedCall::track);
    if (call != reply->waiting.end()) calls[rank] = *call;
  }
  if (const std::string text = describeMismatch(plane_, calls); !text.empty()) broadcastError({ncclInvalidUsage, text});
}

void HealthMonitor::postToAll(uint32_t tag, const Bytes& body) {
  for (int peer = 0; peer < plane_.size(); ++peer) {
    if (peer != plane_.rank()) io_->post(peer, tag, body, ConnectionMode::oneShot);
  }
}

void HealthMonitor::broadcastError(const Error& error) {
  postToAll(kAsyncErrorTag, wire::encode(RemoteError::of(error)));
  setAsyncError(error);
}

void HealthMonitor::setAsyncError(const Error& asyncError) {
  asyncError_ = asyncError;
  asyncErrorSet_.notify_all();
  onAsyncError_(asyncError);
}

}  // namespace tutti
