// Watches over one rank of a communicator, and turns a wait that cannot end into an error that names the cause.
//
// It works on the mailbox's thread, in *ticks* that run only while calls are being made or waited for, and never asks
// CUDA. A tick compares calls with the peers, and looks at how long this rank has been stuck. To learn where all ranks
// stand, one of them holds an *inquiry*. Whoever finds a failure sends its *verdict* to all, so they give one reason.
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
  // `onAsyncError` is called at most once, on any thread, and must not call back.
  HealthMonitor(const ControlPlane& plane, std::unique_ptr<HealthIo> io, std::string name,
                std::function<void(const Error&)> onAsyncError);

  FlightRecorder& recorder() { return recorder_; }
  // Follows each record().
  void wake() {
    if (!isAwake_.load(std::memory_order_relaxed)) startTicking();
  }
  // The sign is null on the host.
  void watchKernels(std::shared_ptr<WaitSign> sign);

  // This rank cannot go on. Tells the others, and gives the reason to report, which may be another rank's earlier one.
  Error reportFailure(const Error& error);
  // This rank will do no more work. Unless it was only revoked, its connections end too.
  void announceExit(ExitReason how, bool hasDrained = false);

  // For `tutti status`.
  void beginStatusQuery();
  bool isStatusQueryComplete();
  std::string endStatusQuery();

 private:
  enum class Purpose : uint32_t { statusCommand, stall, timeout, mismatch };
  struct StatusRequest {
    uint64_t collective;  // The number of one that the answer should include.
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
    int ticksLeft;
  };
  // What has been done about the present wait.
  struct WaitState {
    bool isReported = false;
    bool isChecked = false;
    WaitClock::Duration nextMismatchQuery{};
  };

  void listen(uint32_t tag, void (HealthMonitor::*handler)(int, std::string_view));
  void onCalls(int peer, std::string_view message);
  void onStatusRequest(int peer, std::string_view message);
  void onStatusReply(int peer, std::string_view message);
  void onPeerError(int peer, std::string_view message);
  void onExitNotice(int peer, std::string_view message);
  void onConnectionLost(int peer, std::string_view message);

  void startTicking();
  void tick();
  bool maySleep();
  void checkDepartures();
  void checkMismatch();
  void checkStall();

  RankStatus status(size_t recentCalls) const;
  RankStatus replyTo(const StatusRequest& request) const;
  StatusQuery startQuery(Purpose purpose, uint64_t collective = 0);
  bool isComplete(const StatusQuery& query) const;
  void finishQuery();
  void reportMismatch(const RankStatuses& replies, const Mismatch& mismatch);

  void postToAll(uint32_t tag, const Bytes& body);
  void broadcastError(const Error& error);
  void setAsyncError(const Error& asyncError);
  bool isOver() const { return asyncError_ || hasExited_; }

  const ControlPlane& plane_;
  const std::unique_ptr<HealthIo> io_;
  const std::string name_;
  const std::function<void(const Error&)> onAsyncError_;
  FlightRecorder recorder_;
  std::atomic<bool> isAwake_ = false;

  std::mutex mutex_;
  std::condition_variable asyncErrorSet_;
  std::optional<Error> asyncError_;
  bool hasExited_ = false;
  WaitClock waitClock_{recorder_};
  WaitState wait_;
  CallChecker checker_;
  std::map<int, Departure> departures_;
  std::optional<StatusQuery> query_;
  std::optional<StatusQuery> commandQuery_;
  uint32_t lastRequestId_ = 0;
  int deferringTicks_ = 0;  // For this long, another rank's inquiry is expected to bring a verdict.
  int idleTicks_ = 0;
  uint32_t lastBatch_ = 0;  // At the last tick.

  // Last, so that nothing calls us once the rest has begun to go.
  Subscription ticker_;
  Subscription kernelPoll_;
  std::vector<Subscription> subscriptions_;
};

}  // namespace tutti
