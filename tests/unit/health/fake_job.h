// The ranks of a pretended job, for the tests of health/. Time passes only when a test advances it, and messages are
// delivered in memory, so these tests open no socket, start no thread and never sleep.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "health/flight_recorder.h"
#include "health/io.h"

namespace tutti::health_test {

using std::chrono::milliseconds;

inline Call allReduce(size_t count, ncclRedOp_t op = ncclSum) {
  return {.collective = Collective::allReduce, .blockBytes = count * sizeof(float), .type = ncclFloat32, .op = op};
}

// For Broadcast `root` is the root, and for Send and Recv the peer.
inline Call rooted(Collective collective, size_t count, int root) {
  return {
      .collective = collective, .blockBytes = count * sizeof(float), .root = root, .type = ncclFloat32, .op = ncclSum};
}

inline uint32_t record(FlightRecorder& recorder, const Call& call, StartId graph = kNoStart) {
  return recorder.record({&call, 1}, graph).number;
}

// What an executor would tell the monitor.
struct FakeExecutor {
  void logStart(StartId start) {
    ++starts;
    status->starts[starts % ExecutorStatus::kStartsKept] = uint64_t{starts} << 32 | start;
  }
  void kernelWaits(uint32_t batch, milliseconds waited) const {
    status->kernelWait = uint64_t{batch} << 32 | waited.count();
  }

  std::shared_ptr<ExecutorStatus> status = std::make_shared<ExecutorStatus>();
  uint32_t starts = 0;
};

class FakeJob {
 public:
  // Rank r is "rank r on node<r> (process <100 + r>)".
  explicit FakeJob(int size, const TimeLimits& limits = TimeLimits(Settings())) : ranks_(size) {
    std::vector<Member> members;
    members.reserve(size);
    for (int rank = 0; rank < size; ++rank)
      members.push_back({.contact = {tokenOf(rank)}, .hostName = fmt::format("node{}", rank), .pid = 100 + rank});
    for (int rank = 0; rank < size; ++rank) planes_.emplace_back(nullptr, rank, members, limits);
  }

  // It has no mailbox, and serves only to name the ranks.
  const ControlPlane& plane(int rank) const { return planes_[rank]; }
  std::unique_ptr<HealthIo> makeIo(int rank) { return std::make_unique<Io>(*this, rank); }

  // Runs the timers that fall due and delivers all messages, which take no time.
  void advance(milliseconds duration) {
    const milliseconds end = now_ + duration;
    while (!events_.empty() && events_.begin()->first <= end) {
      auto event = events_.extract(events_.begin());
      now_ = event.key();
      if (!ranks_[event.mapped().rank].isFrozen) event.mapped().run();
    }
    now_ = end;
  }

  // As after SIGSTOP: the rank's timers and handlers no longer run, but its connections stay open.
  void freeze(int rank) { ranks_[rank].isFrozen = true; }
  // As after SIGKILL: its connections close with no exit notice.
  void kill(int rank) { disconnect(rank, Mailbox::kLost, "Connection reset by peer"); }

  // The two will have no connection, and so hear of each other's end only through others.
  void separate(int a, int b) { separated_.insert(std::minmax(a, b)); }

  size_t pendingEvents() const { return events_.size(); }
  int messagesSent() const { return messagesSent_; }

 private:
  struct Event {
    int rank;
    std::function<void()> run;
  };
  struct Rank {
    std::map<uint32_t, std::shared_ptr<Subscription::Slot>> handlers;
    bool isFrozen = false;
  };

  class Io final : public HealthIo {
   public:
    Io(FakeJob& job, int rank) : job_(job), rank_(rank) {}

    TimePoint now() const override { return TimePoint(job_.now_); }
    void callAfter(milliseconds delay, const Subscription& handler) override {
      job_.schedule(rank_, delay, [slot = handler.slot()] { slot->call({}); });
    }
    Subscription every(milliseconds period, std::function<void()> handler) override {
      Subscription subscription = Subscription::to(std::move(handler));
      job_.repeat(rank_, period, subscription.slot());
      return subscription;
    }
    Subscription subscribe(uint32_t tag, Subscription::Handler handler) override {
      return Subscription(job_.ranks_[rank_].handlers[tag] = std::make_shared<Subscription::Slot>(std::move(handler)));
    }
    void post(int peer, uint32_t tag, const Bytes& body, ConnectionMode /*mode*/) override {
      job_.deliver(peer, {rank_, tag, body});
    }
    void postToNeighbours(uint32_t tag, const Bytes& body) override { job_.deliverToOthers(rank_, {rank_, tag, body}); }
    void flush() override {}
    void leave(const Bytes& exitNotice) override { job_.disconnect(rank_, Mailbox::kLeft, exitNotice); }

   private:
    FakeJob& job_;
    int rank_;
  };

  static uint64_t tokenOf(int rank) { return 1000 + rank; }

  void schedule(int rank, milliseconds delay, std::function<void()> run) {
    events_.emplace(now_ + delay, Event{rank, std::move(run)});
  }
  void repeat(int rank, milliseconds period, const std::shared_ptr<Subscription::Slot>& slot) {
    schedule(rank, period, [this, rank, period, slot] {
      if (slot->call({})) repeat(rank, period, slot);
    });
  }
  void deliver(int to, const Message& message) {
    ++messagesSent_;
    schedule(to, {}, [this, to, message] { ranks_[to].handlers.at(message.tag)->call(message); });
  }
  void deliverToOthers(int from, const Message& message) {
    for (int to = 0; to < std::ssize(ranks_); ++to) {
      if (to != from && !separated_.contains(std::minmax(from, to))) deliver(to, message);
    }
  }
  void disconnect(int rank, uint32_t tag, const Bytes& body) {
    freeze(rank);
    deliverToOthers(rank, {.sender = Mailbox::kAnySender, .tag = tag, .body = body, .origin = tokenOf(rank)});
  }

  std::vector<Rank> ranks_;
  std::set<std::pair<int, int>> separated_;
  std::deque<ControlPlane> planes_;
  milliseconds now_{};
  std::multimap<milliseconds, Event> events_;  // Those of one moment run in the order in which they were scheduled.
  int messagesSent_ = 0;
};

}  // namespace tutti::health_test
