#include "comm/communicator.h"

#include "base/backoff.h"
#include "base/log.h"
#include "base/settings/findings.h"
#include "plan/agreement.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

void logVersionAndBackend(const Communicator& communicator) {
  logVersion(communicator.rank(), fmt::format("{}.{}.{}+tutti{}", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH, TUTTI_VERSION));
  logSettings(communicator.settings());
  const Backend backend = communicator.device()->info().backend;
  const char* why = TUTTI_WITH_CUDA ? "no GPU is visible" : "it was built without CUDA";
  if (backend == Backend::cuda) why = "a GPU is visible";
  if (!communicator.settings().text("TUTTI_BACKEND").empty()) why = "TUTTI_BACKEND says so";
  logInfo(Subsystem::init, "Tutti {} uses the {} back end, because {}", TUTTI_VERSION, nameOf(backend), why);
}

Error endedError(SourceLine where = SourceLine::here()) {
  return {ncclInvalidArgument, "comm has been destroyed or aborted.", where};
}

}  // namespace

Communicator::Use::Use(CommunicatorPtr communicator) : communicator_(std::move(communicator)) {
  const std::scoped_lock lock(communicator_->mutex_);
  if (communicator_->hasEnded()) throw endedError();
  ++communicator_->users_;
}

Communicator::Use::~Use() {
  if (!communicator_) return;
  const std::scoped_lock lock(communicator_->mutex_);
  if (--communicator_->users_ == 0) communicator_->usersLeft_.notify_all();
}

Communicator::Communicator(std::shared_ptr<Device> device, Settings settings, Config config, int ranks, int rank)
    : device_(std::move(device)),
      settings_(std::move(settings)),
      config_(std::move(config)),
      ranks_(ranks),
      rank_(rank),
      handle_(newHandle()) {}

void Communicator::initialise(const Bootstrap& bootstrap, const std::stop_token& stop, std::string_view origin,
                              std::string_view lineage) {
  const DeviceInfo& gpu = device_->info();
  setLogDevice(gpu.ordinal);
  refreshUncachedLog(settings_);
  logVersionAndBackend(*this);
  plane_ = bootstrap(encodePeerInfo(*device_, config_.channelBounds(settings_), settings_));

  const std::string subject =
      fmt::format("{} comm {} rank {} nranks {} cudaDev {} nvmlDev {} busId {:x} {}{}", origin,
                  static_cast<void*>(handle_), rank_, ranks_, gpu.ordinal, gpu.ordinal, gpu.busId,
                  lineage.empty() ? fmt::format("commId {:#x}", plane_->id()) : lineage,
                  config_.name.empty() ? "" : " commName " + config_.name);
  logInfo(Subsystem::init, "{} - Init START", subject);
  DiscoveredCluster cluster = discoverCluster(*device_, *plane_, config_.network, settings_, stop);
  const std::vector<Bytes> decisions = plane_->allOrNone({stop}, settings_, [&] {
    // Only work makes the engine fail, so the monitor exists by then.
    const auto onFailure = [this](const Error& error) {
      if (!interrupt_.stop_requested()) acceptAsyncError(monitor_->reportFailure(error));
    };
    engine_ = std::make_unique<Engine>(
        std::move(cluster),
        Engine::Setup{*device_, *plane_, settings_, work_.get_token(), interrupt_.get_token(), onFailure});
    health_ =
        std::make_unique<HealthMonitor>(*plane_, std::make_unique<ControlPlaneIo>(*plane_),
                                        HealthMonitor::Subject{config_.name, gpu.backend, engine_->executor->status()},
                                        [this](const Error& error) { acceptAsyncError(error); });
    monitor_ = health_.get();
    healthRegistration_ = std::make_unique<HealthRegistration>(*health_);
    return encodeDecisions(engine_->planner, engine_->tuner.get(), settings_);
  });
  requireSameDecisions(decisions, *plane_);
  plane_->useOwnNumbers();
  engine_->logGraphs(handle_);
  logInfo(Subsystem::init, "{} - Init COMPLETE", subject);
  markInitialised();
}

void Communicator::markInitialised() {
  const std::scoped_lock lock(mutex_);
  state_ = state_ == State::abandoned ? State::ended : State::ready;
}

std::stop_token Communicator::tokenForJob(bool endsAtFailure) const {
  if (endsAtFailure && !interrupt_.stop_requested()) return interrupt_.get_token();
  return work_.stop_requested() ? life_.get_token() : work_.get_token();
}

Error Communicator::explainStop() const {
  return work_.stop_requested() ? abortedError() : failure().value_or(abortedError());
}

void Communicator::fail(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (failure_) return;
  failure_ = error;
  failureCode_ = error.code();
}

void Communicator::failWork(const Error& error) {
  if (!work_.stop_requested()) fail(error);
}

Error Communicator::giveUpWork(const Error& error) {
  if (work_.stop_requested()) return error;
  Error cause = health_->reportFailure(error);
  fail(cause);
  interrupt_.request_stop();
  return cause;
}

// The order matters. A thread that sees the async error must find its text in ncclGetLastError, and a thread that is
// interrupted must find the failure.
void Communicator::acceptAsyncError(const Error& asyncError) {
  if (interrupt_.stop_requested()) return;
  logWarning(asyncError.what(), asyncError.where());
  fail(asyncError);
  interrupt_.request_stop();
}

std::optional<Error> Communicator::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

Bytes Communicator::exchangeGrowId(Bytes id) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(growId_, std::move(id));
}

void Communicator::requireIdle() const {
  if (isBusy_) {
    throw Error(ncclInvalidArgument,
                "comm is not ready: an earlier call is still in progress. End its group, or poll ncclCommGetAsyncError "
                "until that gives ncclSuccess.");
  }
}

void Communicator::repeatFailure() const {
  const std::scoped_lock lock(mutex_);
  throw Error(failure_->code(), fmt::format("comm failed earlier. {}", failure_->what()));
}

void Communicator::requireInitialised() const {
  requireIdle();
  if (!isInitialised()) repeatFailure();
}

void Communicator::requireNoFailure() const {
  const ncclResult_t code = asyncError();
  if (code != ncclSuccess && code != ncclInProgress) repeatFailure();
}

void Communicator::requireAbleToWork() const {
  requireNoFailure();
  requireInitialised();
  requireReady();
}

void Communicator::requireReady() const {
  if (work_.stop_requested())
    throw Error(ncclInvalidUsage, "comm has been revoked. It can only be split, shrunk or destroyed.");
  if (state_ == State::finalised) throw Error(ncclInvalidUsage, "comm has been finalized. It can only be destroyed.");
  if (isSuspended()) throw Error(ncclInvalidUsage, "comm is suspended. Call ncclCommResume first.");
}

void Communicator::requireSuspended() const {
  requireNoFailure();
  if (!isSuspended()) throw Error(ncclInvalidUsage, "comm is not suspended.");
}

void Communicator::changeState(State from, State to) {
  const std::scoped_lock lock(mutex_);
  if (state_ == from) state_ = to;
}

std::span<std::byte> Communicator::findWindow(ncclWindow_t window) const {
  const std::scoped_lock lock(mutex_);
  return isInitialised() && engine_ ? engine_->registrations.findWindow(window) : std::span<std::byte>();
}

void Communicator::markFinalised() {
  requireInitialised();
  const std::scoped_lock lock(mutex_);
  if (state_ == State::ended) throw endedError();
  if (state_ == State::revoked)
    throw Error(ncclInvalidArgument, "comm has been revoked, so it cannot be finalized. Destroy it.");
  if (state_ == State::finalised) throw Error(ncclInvalidArgument, "comm has already been finalized.");
  state_ = State::finalised;
}

// A communicator that is being destroyed stays `ended`, but its work can still be cancelled.
void Communicator::markRevoked() {
  const std::scoped_lock lock(mutex_);
  if (state_ == State::finalised) throw Error(ncclInvalidArgument, "comm has been finalized, so it cannot be revoked.");
  if (state_ == State::revoked) throw Error(ncclInvalidArgument, "comm has already been revoked.");
  if (state_ == State::ready || state_ == State::suspended) state_ = State::revoked;
}

ncclResult_t Communicator::revoke() {
  if (!isInitialised() && (config_.blocking || !isBusy_)) requireInitialised();
  if (!isInitialised()) {
    stopWork();
    if (!awaitIdle()) return ncclInProgress;
    // The init may have succeeded before it saw the stop.
    if (!isInitialised()) return ncclSuccess;
  }
  markRevoked();
  cancelWork();
  return awaitIdle() ? ncclSuccess : ncclInProgress;
}

// A background task that has been stopped ends at once, unless it is still to be started by ncclGroupEnd.
bool Communicator::awaitIdle() const {
  const auto deadline = std::chrono::steady_clock::now() + 500ms;
  for (Backoff backoff; isBusy_ && std::chrono::steady_clock::now() < deadline;) backoff.wait();
  return !isBusy_;
}

void Communicator::stopWork() {
  work_.request_stop();
  interrupt_.request_stop();
}

void Communicator::cancelWork() {
  stopWork();
  std::unique_lock lock(mutex_);
  awaitUsers(lock);
  if (engine_) engine_->executor->drain();
  if (hasEnded()) return;
  lock.unlock();
  Use(shared_from_this()).health().announceExit(ExitReason::revoked);
}

// Waits for every Use to end, and says whether they have. A stopped call returns at once unless its group is waiting on
// another communicator, which could take for ever, so the wait is limited.
bool Communicator::awaitUsers(std::unique_lock<std::mutex>& lock) {
  return usersLeft_.wait_for(lock, 500ms, [&] { return users_ == 0; });
}

void Communicator::destroy() {
  requireIdle();
  const bool wasHealthy = asyncError() == ncclSuccess;
  if (const std::optional<Error> undelivered = end(ExitReason::destroyed)) throw Error(*undelivered);
  // If it failed while end() waited for its last kernels, their results are bad, and this is the user's last chance to
  // hear.
  if (wasHealthy && device_->info().backend == Backend::cuda) requireNoFailure();
}

void Communicator::abort() {
  stopWork();
  life_.request_stop();
  end(ExitReason::aborted);
}

std::optional<Error> Communicator::deliverLastData() {
  engine_->executor->drain();
  if (interrupt_.stop_requested()) return std::nullopt;
  try {
    engine_->links.awaitDelivery();
    return std::nullopt;
  } catch (const Error& error) {
    return giveUpWork(failure().value_or(error));
  }
}

std::optional<Error> Communicator::end(ExitReason how) {
  std::unique_lock lock(mutex_);
  if (hasEnded()) return std::nullopt;
  state_ = isInitialised() ? State::ended : State::abandoned;
  // If a Use remains, the engine, the monitor and the control plane are freed with the communicator itself.
  const bool alone = awaitUsers(lock);
  lock.unlock();
  std::optional<Error> undelivered;
  if (alone && engine_ && asyncError() == ncclSuccess) undelivered = deliverLastData();
  // The kernels of a failed communicator may be waiting for something that will never come.
  if (asyncError() != ncclSuccess) stopWork();
  if (isInitialised()) health_->announceExit(how, alone && !work_.stop_requested());
  // The handle stays valid until here, so that another thread can abort a destroy that is waiting for a stuck kernel.
  forgetHandle(handle_);
  if (alone) {
    lock.lock();
    const std::unique_ptr<ControlPlane> plane = std::move(plane_);
    const std::unique_ptr<HealthMonitor> health = std::move(health_);
    const std::unique_ptr<HealthRegistration> registration = std::move(healthRegistration_);
    const std::unique_ptr<Engine> engine = std::move(engine_);
    lock.unlock();  // The parts are destroyed without the lock, which the engine's thread may need in order to end.
  }
  setLogDevice(device_->info().ordinal);
  logInfo(Subsystem::init, "comm {} rank {} nranks {} cudaDev {} busId {:x} - {} COMPLETE", static_cast<void*>(handle_),
          rank_, ranks_, device_->info().ordinal, device_->info().busId,
          how == ExitReason::destroyed ? "Destroy" : "Abort");
  return undelivered;
}

}  // namespace tutti
