// One rank of one job, through its life: being made, ready, perhaps failed or revoked, and ended.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "comm/config.h"
#include "comm/engine.h"
#include "comm/handles.h"
#include "comm/red_op_table.h"
#include "health/monitor.h"
#include "health/registry.h"

namespace tutti {

// One thread at a time issues work on it. Any thread may ask for its state, revoke it or abort it.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // While one of these exists, the communicator's engine, health and control plane stay in place.
  class Use {
   public:
    explicit Use(CommunicatorPtr communicator);
    Use(Use&&) noexcept = default;
    ~Use();

    const CommunicatorPtr& communicator() const { return communicator_; }
    Engine& engine() const { return *communicator_->engine_; }
    ControlPlane& plane() const { return *communicator_->plane_; }
    HealthMonitor& health() const { return *communicator_->health_; }

   private:
    CommunicatorPtr communicator_;
  };

  Communicator(std::shared_ptr<Device> device, Settings settings, Config config, int ranks, int rank);

  int ranks() const { return ranks_; }
  int rank() const { return rank_; }
  ncclComm_t handle() const { return handle_; }
  const std::shared_ptr<Device>& device() const { return device_; }
  const Settings& settings() const { return settings_; }
  const Config& config() const { return config_; }
  bool checksPointers() const { return checksPointers_; }
  bool isInitialised() const { return initialised_; }
  RedOpTable& redOps() { return redOps_; }
  int countSplit() { return ++splits_; }

  // Ends waits for other ranks' splits and inits. Only an abort requests it.
  std::stop_token lifeToken() const { return life_.get_token(); }

  // `meet` takes our card and waits for the other ranks. `origin` is the function called, and `lineage` what the log
  // says of a child in place of its id.
  using Bootstrap = std::function<std::unique_ptr<ControlPlane>(const Bytes& peerInfo)>;
  void initialise(const Bootstrap& bootstrap, const std::stop_token& stop, std::string_view origin,
                  std::string_view lineage = {});

  // What ncclCommGetAsyncError reports.
  ncclResult_t state() const { return state_; }
  void beginBackgroundTask();
  void endBackgroundTask();
  // The first failure is kept, and later calls repeat it.
  void fail(const Error& error);
  // The same for a data call, unless it was cut short on purpose: a revoked communicator has not failed.
  void failWork(const Error& error);
  // A data call has failed half-way, of which the other ranks must hear. Gives the error to report. It needs a Use.
  Error giveUpWork(const Error& error);
  std::optional<Error> failure() const;

  // Each throws unless the communicator may be used so. One that failed after init can still be asked, split and
  // shrunk.
  void requireInitialised() const;
  void requireAbleToWork() const;

  void requireNoFailure() const;

  void markFinalised();
  void revoke();
  void cancelWork();
  void destroy();
  void abort();

 private:
  void requireIdle() const;
  [[noreturn]] void repeatFailure() const;
  bool awaitUsers(std::unique_lock<std::mutex>& lock);
  void acceptAsyncError(const Error& asyncError);
  void stopWork();
  void end(ExitReason how);

  const std::shared_ptr<Device> device_;
  const Settings settings_;
  const Config config_;
  const bool checksPointers_ = settings_.enabled("NCCL_CHECK_POINTERS");
  const int ranks_;
  const int rank_;
  ncclComm* const handle_;
  RedOpTable redOps_;
  std::stop_source life_;
  std::stop_source work_;
  std::stop_source interrupt_;  // See Engine::Setup.

  std::atomic<ncclResult_t> state_ = ncclInProgress;
  std::atomic<bool> initialised_ = false;
  std::atomic<bool> finalised_ = false;
  std::atomic<bool> revoked_ = false;
  std::atomic<int> splits_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable usersLeft_;
  int users_ = 0;
  bool ended_ = false;
  std::optional<Error> failure_;

  std::unique_ptr<ControlPlane> plane_;
  std::unique_ptr<HealthMonitor> health_;  // Never call it with the mutex held: it calls us under its own.
  std::unique_ptr<HealthRegistration> healthRegistration_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace tutti
