// The health monitor of one rank of a communicator. It turns a wait that cannot end into an error that names the cause.
//
// It runs on the mailbox's I/O thread, and never calls CUDA. While calls are being made or waited for, or a graph could
// be replayed, it *ticks* four times a second; otherwise it sleeps. A tick compares calls with the peers
// (call_checker.h), measures how long this rank has been stuck (wait_clock.h), and checks whether a rank that has left
// is the cause (departure.h).
//
// Before it reports a stall, a timeout or a mismatch, a rank runs a *status query*: it asks every rank for its
// RankStatus. A rank that finds a failure sends it to all the others, where it becomes the *async error* that
// ncclCommGetAsyncError reports, so every rank gives the same reason.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "health/call_checker.h"
#include "health/departure.h"
#include "health/io.h"
#include "health/wait_clock.h"

namespace tutti {

class HealthMonitor {
 public:
  struct Subject {
    std::string name;  // The communicator's.
    Backend backend;
    std::shared_ptr<ExecutorStatus> status;
  };

  // `plane` only names the ranks: all messages go through `io`. `onAsyncError` is called at most once, on any thread
  // and under the monitor's lock, so it must not call the monitor.
  HealthMonitor(const ControlPlane& plane, std::unique_ptr<HealthIo> io, const Subject& subject,
                std::function<void(const Error&)> onAsyncError);

  FlightRecorder& recorder() { return recorder_; }
  // Starts the ticks if they have stopped. Call it after each FlightRecorder::record().
  void wake() {
    if (!isAwake_.load(std::memory_order_relaxed)) startTicking();
  }

  // For a split or a shrink that is waiting for the ranks in `among`: the error to end it with, if one of them has
  // left. A rank that was only revoked can still take part, and counts only with `blamesRevoked`.
  std::optional<Error> findDeparted(const std::vector<int>& among, bool blamesRevoked);

  // Tells the other ranks that this one has failed with `error`. Returns the error to give the user, which is another
  // rank's if that came first.
  Error reportFailure(const Error& error);
  // Sends this rank's exit notice to its neighbours and, unless it was only revoked, closes its connections.
  // `hasDrained` says that all its kernels have finished.
  void announceExit(ExitReason how, bool hasDrained = false);

  // For `tutti status`: begin a query, poll until it is complete or has taken too long, and end it to get the text.
  void beginStatusQuery();
  bool isStatusQueryComplete();
  std::string endStatusQuery();

 private:
  enum class Purpose : uint32_t { statusCommand, stall, timeout, mismatch, capture };
  struct StatusRequest {
    uint64_t collective;  // If not 0, the number of a collective whose record the reply should include.
    uint32_t id;
    Purpose purpose;

    friend auto wireFields(StatusRequest& self) { return std::tie(self.collective, self.id, self.purpose); }
  };
  struct StatusReply {
    uint32_t id;  // That of the request.
    RankStatus status;

    friend auto wireFields(StatusReply& self) { return std::tie(self.id, self.status); }
  };
  struct StatusQuery {
    StatusRequest request;
    RankStatuses replies;
    int ticksLeft;  // Until it is finished without the missing replies.
  };
  // What has been done about the current wait. It is reset when the rank makes progress.
  struct WaitState {
    bool isReported = false;                 // Some rank has begun a query for the stall warning.
    bool isChecked = false;                  // The Send and Recv tracks have been compared.
    WaitClock::Duration nextCaptureQuery{};  // How long the wait must be before checkCapture() asks again.
  };

  void listen(uint32_t tag, void (HealthMonitor::*handler)(int, std::string_view));
  void startTicking();
  void watchKernels();
  void tick();

  // The functions from here on are called with mutex_ held.
  void onCalls(int peer, std::string_view message);
  void onStatusRequest(int peer, std::string_view message);
  void onStatusReply(int peer, std::string_view message);
  void onPeerError(int peer, std::string_view message);
  void onExitNotice(int peer, std::string_view message);
  void onConnectionLost(int peer, std::string_view message);
  void onNews(int peer, std::string_view message);

  void noteDeparture(int rank, const Departure& departure);
  void sendNews();
  bool maySleep();
  void checkDepartures();
  void checkMismatch();
  void checkCapture();
  void checkStall();

  RankStatus status(size_t recentCalls) const;
  RankStatus replyTo(const StatusRequest& request) const;
  StatusQuery startQuery(Purpose purpose, uint64_t collective = 0);
  bool isComplete(const StatusQuery& query) const;
  void finishQuery();
  void reportMismatch(const RankStatuses& replies, const Mismatch& mismatch);
  void reportCaptureMismatch(const RankStatuses& replies);

  void postToAll(uint32_t tag, const Bytes& body);
  void broadcastError(const Error& error);
  void setAsyncError(const Error& asyncError);
  bool isOver() const { return asyncError_ || hasExited_; }

  const ControlPlane& plane_;
  const std::unique_ptr<HealthIo> io_;
  const std::string name_;
  const bool hasKernels_;
  const std::function<void(const Error&)> onAsyncError_;
  FlightRecorder recorder_;
  std::atomic<bool> isAwake_ = false;

  std::mutex mutex_;
  std::condition_variable asyncErrorSet_;
  std::optional<Error> asyncError_;
  bool hasExited_ = false;
  WaitClock waitClock_;
  WaitState wait_;
  CallChecker checker_;
  std::map<int, Departure> departures_;
  std::vector<DepartureNews> unsentNews_;
  std::optional<StatusQuery> query_;         // For a stall, a timeout or a mismatch.
  std::optional<StatusQuery> commandQuery_;  // For `tutti status`.
  uint32_t lastRequestId_ = 0;
  // For this many ticks we start no query, because another rank's is expected to end in an error.
  int deferringTicks_ = 0;
  int idleTicks_ = 0;
  uint64_t activity_ = 0;  // The recorder's, at the previous tick.

  // Declared last, so that no handler runs once the other members are being destroyed.
  Subscription ticker_;
  Subscription newsTimer_;
  Subscription kernelPoll_;
  std::vector<Subscription> subscriptions_;
};

}  // namespace tutti
