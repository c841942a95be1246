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

constexpr milliseconds kTick(250);
// Waking the monitor costs the calling thread a system call, so it keeps ticking through short pauses between calls.
constexpr int kTicksUntilSleep = 8;
// Ranks tick at different moments. If each has been stuck for two ticks, there was a moment when all were stuck at
// once.
constexpr milliseconds kLongWait = 2 * kTick;
// A data connection often breaks because its peer has failed, and the peer's own error, which is the better one to
// report, may be just behind. So a remote error waits this long for it.
constexpr milliseconds kRootCauseWait(100);

constexpr size_t kCallsInReply = 8;
constexpr size_t kCallsInExitNotice = 64;

// How long a status query waits for its replies.
int ticksToReply(bool isUrgent, int ranks) { return (isUrgent ? 2 : 4) + ranks / 256; }

}  // namespace

HealthMonitor::HealthMonitor(const ControlPlane& plane, std::unique_ptr<HealthIo> io, std::string name,
                             std::function<void(const Error&)> onAsyncError)
    : plane_(plane),
      io_(std::move(io)),
      name_(std::move(name)),
      onAsyncError_(std::move(onAsyncError)),
      recorder_(plane.size(), plane.rank()),
      checker_(plane, *io_, recorder_, kCallsTag),
      ticker_(Subscription::to([this] { tick(); })) {
  listen(kCallsTag, &HealthMonitor::onCalls);
  listen(kStatusRequestTag, &HealthMonitor::onStatusRequest);
  listen(kStatusReplyTag, &HealthMonitor::onStatusReply);
  listen(kAsyncErrorTag, &HealthMonitor::onPeerError);
  listen(kRevokedTag, &HealthMonitor::onExitNotice);
  listen(Mailbox::kLeft, &HealthMonitor::onExitNotice);
  listen(Mailbox::kLost, &HealthMonitor::onConnectionLost);
}

void HealthMonitor::listen(uint32_t tag, void (HealthMonitor::*handler)(int, std::string_view)) {
  subscriptions_.push_back(io_->subscribe(tag, [this, handler](const Message& message) {
    const int peer = message.sender >= 0 ? message.sender : plane_.rankWith(message.origin).value_or(-1);
    if (peer < 0 || peer >= plane_.size()) return;
    const std::scoped_lock lock(mutex_);
    (this->*handler)(peer, message.body);
  }));
}

// A kernel may start long after its call, and a graph replay makes no call at all, so the monitor may be asleep when a
// kernel gets stuck. A slow timer therefore checks for a waiting kernel, and wakes the monitor.
void HealthMonitor::watchKernels(std::shared_ptr<WaitSign> sign) {
  if (!sign || plane_.size() == 1) return;
  {
    const std::scoped_lock lock(mutex_);
    waitClock_.watchKernels(std::move(sign));
  }
  const milliseconds soonest = std::min({plane_.limits().warning, plane_.limits().call, std::chrono::seconds(60)});
  kernelPoll_ = io_->every(soonest / 4, [this] {
    const std::scoped_lock lock(mutex_);
    if (waitClock_.kernelHasWaited()) wake();
  });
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
  Finished finished = hasDrained || !waitClock_.hasKernels() ? Finished::yes : Finished::perhaps;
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
  checker_.onMessage(peer, message);
  checkMismatch();
}

void HealthMonitor::onStatusRequest(int peer, std::string_view message) {
  const auto request = wire::decode<StatusRequest>(message);
  const RankStatus reply = replyTo(request);
  io_->post(peer, kStatusReplyTag, wire::encode(StatusReply{request.id, reply}), ConnectionMode::oneShot);
  if (waitClock_.kernelHasWaited()) wake();
  if (request.purpose == Purpose::statusCommand) return;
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
  Departure departure{.how = ExitReason::aborted, .noticed = io_->now()};
  if (!message.empty()) {
    const auto notice = wire::decode<ExitNotice>(message);
    const RankStatus& last = notice.status;
    validate(last, plane_.size());
    departure.how = std::min(notice.how, ExitReason::revoked);
    departure.finished = notice.finished;
    if (!last.hasCaptured) {
      departure.counts = Departure::Counts{.collectives = last.countOn(kCollectiveTrack),
                                           .recvsFromUs = last.countOn(receiveTrack(plane_.rank())),
                                           .sendsToUs = last.countOn(sendTrack(plane_.rank()))};
    }
    if (!isOver()) checker_.onExitNotice(peer, last);
  }
  departures_.emplace(peer, departure);
  checkMismatch();
  wake();
}

void HealthMonitor::onConnectionLost(int peer, std::string_view /*message*/) {
  departures_.emplace(peer, Departure{.how = ExitReason::died, .noticed = io_->now()});
  wake();
}

void HealthMonitor::startTicking() {
  if (!isAwake_.exchange(true) && plane_.size() > 1) io_->callAfter(kTick, ticker_);
}

void HealthMonitor::tick() {
  const std::scoped_lock lock(mutex_);
  if (isOver()) return;
  const uint32_t batchBefore = std::exchange(lastBatch_, recorder_.lastBatch());
  if (waitClock_.sample(kTick)) wait_ = {};
  const bool isWaiting = waitClock_.waited().count() > 0;
  const bool isBusy = isWaiting || recorder_.isAtWork() || lastBatch_ != batchBefore || query_;
  idleTicks_ = isBusy ? 0 : std::min(idleTicks_ + 1, kTicksUntilSleep + 1);
  deferringTicks_ = std::max(deferringTicks_ - 1, 0);
  if (!maySleep()) io_->callAfter(kTick, ticker_);

  // Send and Recv tracks are compared once in each wait, and once when the rank has become idle.
  checker_.exchange((isWaiting && !std::exchange(wait_.isChecked, true)) || idleTicks_ == 2);
  if (query_ && (--query_->ticksLeft == 0 || isComplete(*query_))) finishQuery();
  checkMismatch();
  if (isWaiting) checkDepartures();
  checkStall();
}

// Returns true, and marks the monitor as asleep, if nothing needs another tick.
bool HealthMonitor::maySleep() {
  const bool kernelMayGetStuck = waitClock_.hasKernels() && (!departures_.empty() || checker_.mismatch());
  if (idleTicks_ <= kTicksUntilSleep || deferringTicks_ > 0 || kernelMayGetStuck) return false;
  isAwake_ = false;
  // A call that was recorded during this tick may have seen isAwake_ still set, and so not woken us. The recorder's
  // lock orders the two: either that call sees the flag cleared, or we see its batch here.
  if (recorder_.lastBatch() != lastBatch_) startTicking();
  return true;
}

void HealthMonitor::checkDepartures() {
  // If calls differ, a peer has probably left because of that, and the mismatch is the error to report.
  if (isOver() || departures_.empty() || (checker_.mismatch() && !checker_.mismatch()->involvesGraphs)) return;
  const RecordedCalls batch = recorder_.callsOfBatch(waitClock_.batch());
  std::optional<std::pair<int, Departure>> first;
  for (auto [rank, departure] : departures_) {
    if (recorder_.hasCaptured()) departure.counts.reset();
    const std::optional<milliseconds> grace = departure.graceFor(batch, rank);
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

// Ranks may capture the same graphs in different orders. So where graphs are involved, a mismatch is an error only once
// every rank is stuck, and the query is repeated each time that the wait has doubled.
void HealthMonitor::checkMismatch() {
  const std::optional<Mismatch>& mismatch = checker_.mismatch();
  if (!mismatch || isOver() || query_ || deferringTicks_ > 0) return;
  if (mismatch->involvesGraphs) {
    if (waitClock_.waited() < std::max(wait_.nextMismatchQuery, kLongWait)) return;
    wait_.nextMismatchQuery = 2 * waitClock_.waited();
  }
  query_ = startQuery(Purpose::mismatch, mismatch->collective);
  wake();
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
  RankStatus own{.hasCaptured = recorder_.hasCaptured(),
                 .waited = isOver() ? milliseconds() : waitClock_.waited(),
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
  const TimeLimits& limits = plane_.limits();
  // This rank may have made progress while the query ran.
  if (waitClock_.waited() < (purpose == Purpose::stall ? limits.warning : limits.call)) return;
  const std::string report = describeStall(plane_, query->replies);
  if (purpose == Purpose::stall) return logWarning(report + " This is a report (TUTTI_STALL_WARN), and no error.");
  broadcastError({ncclRemoteError, fmt::format("Timed out (TUTTI_TIMEOUT={}). {}", limits.call.count(), report)});
}

void HealthMonitor::reportMismatch(const RankStatuses& replies, const Mismatch& mismatch) {
  const auto isStuck = [](const std::optional<RankStatus>& reply) { return reply && reply->waited >= kLongWait; };
  if (mismatch.involvesGraphs && !std::ranges::all_of(replies, isStuck)) return;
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
