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
constexpr uint32_t kVerdictTag = kCallsTag + 3;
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

Health::Health(ControlPlane& plane, std::string name, std::function<void(const Error&)> onVerdict)
    : plane_(plane),
      name_(std::move(name)),
      onVerdict_(std::move(onVerdict)),
      recorder_(plane.size(), plane.rank()),
      checker_(plane, recorder_, kCallsTag),
      ticker_(Subscription::to([this] { tick(); })) {
  listen(kCallsTag, &Health::hearCalls);
  listen(kQuestionTag, &Health::hearQuestion);
  listen(kAnswerTag, &Health::hearAnswer);
  listen(kVerdictTag, &Health::hearVerdict);
  listen(kRevokedTag, &Health::hearLastWords);
  listen(Mailbox::kFarewell, &Health::hearLastWords);
  listen(Mailbox::kLost, &Health::hearOfLoss);
  registration_.emplace(*this);
}

void Health::listen(uint32_t tag, void (Health::*hear)(int, std::string_view)) {
  subscriptions_.push_back(plane_.mailbox().subscribe(tag, [this, hear](const Letter& letter) {
    const int peer = letter.sender >= 0 ? letter.sender : plane_.rankWith(letter.origin).value_or(-1);
    if (peer < 0 || peer >= plane_.size()) return;
    const std::scoped_lock lock(mutex_);
    (this->*hear)(peer, letter.body);
  }));
}

// A kernel may start long after its call, and a replay makes none. So a rare look must notice that one waits.
void Health::watchKernels(std::shared_ptr<WaitSign> sign) {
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

Error Health::settle(const Error& error) {
  std::unique_lock lock(mutex_);
  if (error.code() == ncclRemoteError) verdictCame_.wait_for(lock, kEchoGrace, [&] { return isOver(); });
  if (isOver()) return verdict_.value_or(error);
  const std::string news = fmt::format("{} failed. {}", capitalised(plane_.nameOf(plane_.rank())), error.what());
  plane_.postToAll(kVerdictTag, toOutcome({ncclRemoteError, news}));
  verdict_ = error;
  lock.unlock();
  // The caller may well end the process next.
  plane_.mailbox().flush();
  return error;
}

void Health::depart(Parting how, bool hasDrained) {
  std::unique_lock lock(mutex_);
  Finished finished = hasDrained || !clock_.hasKernels() ? Finished::yes : Finished::perhaps;
  const bool cutsKernelShort = (how == Parting::aborted || how == Parting::revoked) && clock_.kernelHasWaited();
  if (verdict_ || recorder_.isAtWork() || cutsKernelShort) finished = Finished::no;
  const Bytes words = toBytes(how) + toBytes(finished) + standing(kCallsInLastWords).encode();
  hasDeparted_ = true;
  lock.unlock();
  if (how != Parting::revoked) return plane_.mailbox().leave(words);
  plane_.mailbox().postToNeighbours({plane_.rank(), kRevokedTag, words});
}

void Health::beginSurvey() {
  const std::scoped_lock lock(mutex_);
  survey_ = ask(Purpose::survey);
}

bool Health::isSurveyComplete() {
  const std::scoped_lock lock(mutex_);
  return !survey_ || isComplete(*survey_);
}

std::string Health::endSurvey() {
  const std::scoped_lock lock(mutex_);
  const std::optional<Inquiry> survey = std::exchange(survey_, std::nullopt);
  if (!survey) return {};
  return fmt::format("Communicator {:#x}{}, rank {} of {}\n{}", plane_.id(), name_.empty() ? "" : " " + name_,
                     plane_.rank(), plane_.size(), describeStandings(plane_, survey->answers));
}

void Health::hearCalls(int peer, std::string_view letter) {
  if (isOver()) return;
  checker_.hear(peer, letter);
  pursueMismatch();
}

void Health::hearQuestion(int peer, std::string_view letter) {
  const auto question = fromBytes<Question>(letter);
  const Standing answer = answerTo(question);
  plane_.post(peer, kAnswerTag, toBytes(question.id) + answer.encode(), Tie::none);
  if (clock_.kernelHasWaited()) wake();
  if (question.purpose == Purpose::survey) return;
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

void Health::hearAnswer(int peer, std::string_view letter) {
  const auto id = take<uint32_t>(letter);
  if (survey_ && survey_->question.id == id) survey_->answers[peer] = Standing::decode(letter, plane_.size());
  if (!inquiry_ || inquiry_->question.id != id) return;
  inquiry_->answers[peer] = Standing::decode(letter, plane_.size());
  if (isComplete(*inquiry_)) conclude();
}

// It is passed on, since its author may not live to tell everybody.
void Health::hearVerdict(int /*peer*/, std::string_view letter) {
  if (isOver()) return;
  plane_.mailbox().postToNeighbours({plane_.rank(), kVerdictTag, Bytes(letter)});
  accept(errorIn(letter));
}

// There are none from a rank whose init failed.
void Health::hearLastWords(int peer, std::string_view letter) {
  Departure departure{.how = Parting::aborted};
  if (!letter.empty()) {
    departure.how = std::min(take<Parting>(letter), Parting::revoked);
    departure.finished = take<Finished>(letter);
    const Standing last = Standing::decode(letter, plane_.size());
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

void Health::hearOfLoss(int peer, std::string_view /*letter*/) {
  departures_.emplace(peer, Departure());
  wake();
}

void Health::startTicking() {
  if (!isAwake_.exchange(true) && plane_.size() > 1) plane_.mailbox().callAfter(kTick, ticker_);
}

void Health::tick() {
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

bool Health::maySleep() {
  const bool kernelMayGetStuck = clock_.hasKernels() && (!departures_.empty() || checker_.mismatch());
  if (idleTicks_ <= kTicksUntilSleep || deferringTicks_ > 0 || kernelMayGetStuck) return false;
  isAwake_ = false;
  // A call that was recorded since the look may have found us still awake. The recorder's lock orders the two.
  if (recorder_.lastBatch() != lastBatch_) startTicking();
  return true;
}

void Health::blameDepartures() {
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
void Health::pursueMismatch() {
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
void Health::pursueStall() {
  if (isOver() || inquiry_ || deferringTicks_ > 0) return;
  const int turn = (static_cast<int>(std::bit_width(static_cast<unsigned>(plane_.rank()))) + 1) / 2;
  const milliseconds waited = clock_.waited() - turn * kTick;
  if (waited >= plane_.limits().call) {
    inquiry_ = ask(Purpose::timeout);
  } else if (waited >= plane_.limits().warning && !std::exchange(episode_.isReported, true)) {
    inquiry_ = ask(Purpose::stall);
  }
}

Standing Health::standing(size_t recentCalls) const {
  Standing own{.hasCaptured = recorder_.hasCaptured(),
               .waited = isOver() ? milliseconds() : clock_.waited(),
               .latest = recorder_.latest(),
               .recent = recorder_.recent(recentCalls),
               .failure = verdict_ ? verdict_->what() : ""};
  if (own.isWaiting()) own.waiting = recorder_.callsOfBatch(clock_.batch());
  for (const auto& [rank, departure] : departures_) own.absentees.push_back({rank, departure.how});
  return own;
}

Standing Health::answerTo(const Question& question) const {
  Standing answer = standing(kCallsInAnAnswer);
  if (const auto call = recorder_.find(kCollectiveTrack, question.collective)) answer.recent = {*call};
  return answer;
}

Health::Inquiry Health::ask(Purpose purpose, uint64_t collective) {
  Inquiry inquiry{{collective, ++lastQuestion_, purpose}, Standings(plane_.size())};
  inquiry.ticksLeft = ticksToAnswer(purpose == Purpose::mismatch, plane_.size());
  inquiry.answers[plane_.rank()] = answerTo(inquiry.question);
  plane_.postToAll(kQuestionTag, toBytes(inquiry.question));
  return inquiry;
}

bool Health::isComplete(const Inquiry& inquiry) const {
  for (int rank = 0; rank < plane_.size(); ++rank) {
    if (!inquiry.answers[rank] && !departures_.contains(rank)) return false;
  }
  return true;
}

void Health::conclude() {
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

void Health::concludeMismatch(const Standings& answers, const Mismatch& mismatch) {
  const auto isStuck = [](const std::optional<Standing>& answer) { return answer && answer->waited >= kLongWait; };
  if (mismatch.involvesGraphs && !std::ranges::all_of(answers, isStuck)) return;
  std::map<int, RecordedCall> calls;
  for (int rank = 0; rank < plane_.size(); ++rank) {
    const std::optional<Standing>& answer = answers[rank];
    if (!answer) continue;
    for (const RecordedCall& call : answer->recent) {
      if (!call.isTransfer() && call.number == mismatch.collective) calls[rank] = call;
    }
  }
  const std::string text = describeMismatch(plane_, calls);
  declare({ncclInvalidUsage, text.empty() ? mismatch.text : text});
}

void Health::declare(const Error& error) {
  plane_.postToAll(kVerdictTag, toOutcome(error));
  accept(error);
}

void Health::accept(const Error& verdict) {
  verdict_ = verdict;
  verdictCame_.notify_all();
  onVerdict_(verdict);
}

}  // namespace tutti
