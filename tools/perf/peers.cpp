#include "perf/peers.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/process.h"
#include "perf/rendezvous.h"
#include "perf/watchdog.h"

namespace tutti::perf {
namespace {

using namespace std::chrono_literals;

constexpr int kDefaultTimeoutSeconds = 120;
constexpr size_t kMaxMessageBytes = 1 << 24;

std::chrono::nanoseconds now() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

// A star of connections with rank 0 at its centre. A receive is always pending on each connection. During an exchange
// the calling thread runs their handlers. Between exchanges a watcher thread does, because the library under test may
// wait for a dead rank for ever.
class Peers::Star {
 public:
  Star(const Launch& launch, const std::string& sweep, int timeoutSeconds) : rank_(launch.rank), size_(launch.size) {
    setFailureHook([this](Exit code, std::string_view message) { return announce(code, message); });
    rendezvous(io_, launch, sweep, timeoutSeconds, connections_);
    inboxes_.resize(connections_.size());
    for (size_t i = 0; i < connections_.size(); ++i) keepReceiving(i);
    {
      // This limit is longer than rank 0's, whose error can name the missing ranks.
      const Watchdog watchdog(timeoutSeconds + 2, fmt::format("the rendezvous with {}", connections_.front()->peer));
      concatenate("");
    }
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  ~Star() {
    stopWatching();
    setFailureHook(nullptr);
  }

  void stopWatching() { watcher_ = {}; }

  std::string concatenate(std::string_view mine) {
    const std::lock_guard lock(mutex_);
    if (rank_ != 0) {
      connections_.front()->send({}, mine);
      Message all = take(0, mine.size() * size_);
      awaitRelease(all.header);
      return std::move(all.body);
    }
    std::string all(mine);
    for (size_t i = 0; i < connections_.size(); ++i) all += take(i, mine.size()).body;
    release(all);
    return all;
  }

 private:
  // Ranks start their timers as they leave a barrier, but rank 0 can release them only one after another. So its
  // message names a moment by which all will have received it, and every rank leaves at that moment.
  void release(std::string_view all) {
    constexpr auto kTimeToTellOne = 20us;
    const std::chrono::nanoseconds leaveAt = now() + kTimeToTellOne * connections_.size();
    for (const auto& each : connections_) each->send({.sentAt = now().count(), .leaveAt = leaveAt.count()}, all);
    while (now() < leaveAt) std::this_thread::yield();
  }

  static void awaitRelease(const Message::Header& header) {
    const std::chrono::nanoseconds sentAt(header.sentAt);
    // Another machine's steady clock is unrelated to ours. If the timestamp is implausible, the message is assumed to
    // have taken no time.
    const auto arrival = now();
    const bool sameClock = sentAt <= arrival && arrival < sentAt + 10ms;
    const auto leaveAt = (sameClock ? sentAt : arrival) + std::chrono::nanoseconds(header.leaveAt - header.sentAt);
    while (now() < leaveAt) std::this_thread::yield();
  }

  // Takes the next message of a connection. It spins for 2 ms before it sleeps, because waking up takes longer than a
  // small collective does.
  Message take(size_t from, size_t bytes) {
    const auto sleepAt = now() + 2ms;
    while (inboxes_[from].empty()) {
      if ((now() < sleepAt ? io_.poll_one() : io_.run_one()) == 0) std::this_thread::yield();
    }
    Message message = std::move(inboxes_[from].front());
    inboxes_[from].pop_front();
    if (message.body.size() != bytes) {
      fail(Exit::internal, "{} is out of step. Run the same version of the tools everywhere.",
           connections_[from]->peer);
    }
    return message;
  }

  void keepReceiving(size_t from) {
    connections_[from]->receive(kMaxMessageBytes, [this, from](std::optional<Message> message) {
      if (!message) {
        fail(Exit::internal, "lost {}: it was killed, or cannot be reached any more.", connections_[from]->peer);
      }
      if (message->isFailure()) {
        isRelaying = true;
        failWith(message->header.status, message->body);
      }
      inboxes_[from].push_back(std::move(*message));
      keepReceiving(from);
    });
  }

  void watch(const std::stop_token& stop) {
    std::condition_variable_any pause;
    std::unique_lock lock(mutex_);
    while (!pause.wait_for(lock, stop, 200ms, [&] { return stop.stop_requested(); })) io_.poll();
  }

  // Sends a failure to the other processes. Launchers differ in whose exit code and output they pass on, so every
  // process exits with the same cause and code.
  std::string announce(Exit code, std::string_view message) {
    std::string cause =
        isRelaying ? std::string(message) : fmt::format("rank {} on {}: {}", rank_, shortHostName(), message);
    for (const auto& each : connections_) {
      if (each) each->send({.status = code}, cause);
    }
    return cause;
  }

  // Set when this thread fails only because it has received another process's failure.
  static inline thread_local bool isRelaying = false;

  int rank_;
  int size_;
  asio::io_context io_;
  Connections connections_;
  std::vector<std::deque<Message>> inboxes_;
  std::mutex mutex_;
  std::jthread watcher_;
};

Launch withKnownAddress(Launch launch, int timeoutSeconds) {
  if (launch.size > 1) agreeOnAddress(launch, timeoutSeconds > 0 ? timeoutSeconds : kDefaultTimeoutSeconds);
  return launch;
}

Peers::Peers(const Launch& launch, const std::string& sweep, int timeoutSeconds)
    : rank_(launch.rank), size_(launch.size) {
  if (size_ > 1)
    star_ = std::make_unique<Star>(launch, sweep, timeoutSeconds > 0 ? timeoutSeconds : kDefaultTimeoutSeconds);
}

Peers::~Peers() = default;

std::string Peers::concatenate(std::string_view mine) { return star_ ? star_->concatenate(mine) : std::string(mine); }

// The watcher would take a closed connection for a death. No process can finish this exchange, and so close its
// connections, until every process has stopped its watcher.
Exit Peers::leave(Exit result) {
  if (star_) star_->stopWatching();
  return allGather(result).front();
}

}  // namespace tutti::perf
