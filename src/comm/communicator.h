// What stands behind an ncclComm_t: one rank's share of a job, and the state of its life.
//
//   State         Entered from        By                   Allows
//   initialising                      the constructor      abort, revoke; destroy, if init failed
//   ready         initialising        initialise()         everything
//                 suspended           ncclCommResume
//   suspended     ready               ncclCommSuspend      all but data calls
//   finalised     ready, suspended    ncclCommFinalize     all but data calls and revoke
//   revoked       ready, suspended    ncclCommRevoke       all but data calls and finalize
//   ended         any of those four   destroy or abort     nothing that needs a Use
//   abandoned     initialising        destroy or abort     nothing that needs a Use
//
// An init that succeeds while it is being aborted takes `abandoned` on to `ended`. In both, the handle stays valid
// until the kernels have finished, so that another thread can still abort a destroy that is stuck.
//
// Two facts can hold in any state, and together they are what ncclCommGetAsyncError reports:
//   - The communicator is *busy* during init and while a task of a non-blocking call runs in the background. It then
//     reports ncclInProgress, and refuses new calls other than abort and revoke.
//   - It has *failed* once an error has ended its init or its work. It keeps the first error, and data calls repeat it.
//
// Three stop tokens end waits. Each event also stops the tokens of the rows above it:
//
//   Token       Stopped by                Ends the waits of
//   interrupt_  a failure                 host threads in data calls, and a split
//   work_       revoke, or shrink-abort   kernels, init and shrink. It also refuses later data calls
//   life_       abort                     a split or shrink that was called after a revoke
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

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
  // Access to the engine, the health monitor and the control plane. Destroy and abort do not free those while a Use
  // exists. The constructor throws if the communicator has ended.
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
  RedOpTable& redOps() { return redOps_; }
  int countSplit() { return ++splits_; }
  // Keeps the id that ncclCommGetUniqueId has made until the next grow, and returns the one before. Empty for none.
  Bytes exchangeGrowId(Bytes id);

  bool isAborted() const { return life_.stop_requested(); }
  bool isRevoked() const { return work_.stop_requested(); }
  // Ends the waits for other ranks in an init, split or shrink that is being called now. Those may be called after a
  // failure or a revoke, so it is stopped only by an event that has yet to come.
  std::stop_token tokenForJob(bool endsAtFailure) const;
  Error explainStop() const;

  // `bootstrap` sends this rank's peer info to the other ranks and waits for theirs. The last two arguments are for the
  // log: `origin` is the API function that was called, and `lineage` describes a child's parent in place of its id.
  using Bootstrap = std::function<std::unique_ptr<ControlPlane>(const Bytes& peerInfo)>;
  void initialise(const Bootstrap& bootstrap, const std::stop_token& stop, std::string_view origin,
                  std::string_view lineage = {});

  // Whether initialise() has succeeded, whatever has happened since. Any thread may ask, and it takes no lock.
  bool isInitialised() const {
    const State state = state_;
    return state != State::initialising && state != State::abandoned;
  }
  // What ncclCommGetAsyncError reports. Any thread may ask, and it takes no lock.
  ncclResult_t asyncError() const { return isBusy_ ? ncclInProgress : failureCode_.load(); }

  // The communicator is busy between these two. It is constructed busy, so an init calls only the second.
  void beginBackgroundTask() { isBusy_ = true; }
  void endBackgroundTask() { isBusy_ = false; }
  // Marks the communicator as failed. Only the first error is kept.
  void fail(const Error& error);
  // Like fail(), for a data call's error. It ignores one that a revoke or an abort has caused, since that is no
  // failure.
  void failWork(const Error& error);
  // For a data call that has failed after its peers became involved: fails the communicator and tells the other ranks.
  // Returns the error to give the user. The caller must hold a Use.
  Error giveUpWork(const Error& error);
  std::optional<Error> failure() const;

  // These throw the error for an API call that the state does not allow. Queries, split and shrink need only the first,
  // so they still work after a failure. Data calls need the second.
  void requireInitialised() const;
  void requireAbleToWork() const;
  void requireNoFailure() const;

  bool isSuspended() const { return state_ == State::suspended; }
  // Each throws unless the communicator is in that state. It may be busy.
  void requireReady() const;
  void requireSuspended() const;
  // They change nothing if it has been revoked or ended meanwhile.
  void markSuspended() { changeState(State::ready, State::suspended); }
  void markResumed() { changeState(State::suspended, State::ready); }

  // The memory of one of its windows. It is empty for any other handle.
  std::span<std::byte> findWindow(ncclWindow_t window) const;

  void markFinalised();
  // Waits until the last kernels have ended, and all that was sent has reached its receiver's machine. Returns an error
  // if some may not have. The caller must hold a Use, or be ending the communicator.
  std::optional<Error> deliverLastData();
  // Gives ncclInProgress if a background task has yet to give up.
  ncclResult_t revoke();
  // Stops all data calls and kernels and tells the peers, as revoke() does, but leaves the state as it is.
  void cancelWork();
  void destroy();
  void abort();

 private:
  enum class State { initialising, ready, suspended, finalised, revoked, ended, abandoned };

  bool hasEnded() const {
    const State state = state_;
    return state == State::ended || state == State::abandoned;
  }
  void changeState(State from, State to);
  void markInitialised();
  void markRevoked();
  void requireIdle() const;
  [[noreturn]] void repeatFailure() const;
  bool awaitUsers(std::unique_lock<std::mutex>& lock);
  void acceptAsyncError(const Error& asyncError);
  void stopWork();
  bool awaitIdle() const;
  // Returns what deliverLastData() does.
  std::optional<Error> end(ExitReason how);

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
  std::stop_source interrupt_;

  std::atomic<int> splits_ = 0;
  std::atomic<bool> isBusy_ = true;

  // The mutex guards every change of the members in this block. The atomic ones are also read without it, by each data
  // call and by ncclCommGetAsyncError.
  mutable std::mutex mutex_;
  std::atomic<State> state_ = State::initialising;
  std::optional<Error> failure_;
  std::atomic<ncclResult_t> failureCode_ = ncclSuccess;  // That of failure_.
  int users_ = 0;                                        // How many Use objects exist.
  std::condition_variable usersLeft_;
  Bytes growId_;

  std::unique_ptr<ControlPlane> plane_;
  // Never call the monitor with mutex_ held: it calls acceptAsyncError() under its own lock.
  std::unique_ptr<HealthMonitor> health_;
  // The same for the engine's threads, which run on while end() moves the parts out.
  HealthMonitor* monitor_ = nullptr;
  std::unique_ptr<HealthRegistration> healthRegistration_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace tutti
