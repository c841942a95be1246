// Where a mailbox's thread leaves what other threads wait for: messages, the outcomes of sends, and who has gone.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <system_error>

#include "base/error.h"
#include "bootstrap/frames.h"

namespace tutti {

using Deadline = std::optional<std::chrono::steady_clock::time_point>;

// What may end a wait early. A stop throws abortedError(); a deadline gives std::errc::timed_out.
struct WaitLimit {
  std::stop_token stop;
  Deadline deadline;
};

struct Inbox {
  template <class Change>
  void update(Change change) {
    const std::scoped_lock lock(mutex);
    change();
    changed.notify_all();
  }

  template <class Ready>
  std::error_code wait(std::unique_lock<std::mutex>& lock, const WaitLimit& limit, Ready ready) {
    if (limit.deadline ? changed.wait_until(lock, limit.stop, *limit.deadline, ready)
                       : changed.wait(lock, limit.stop, ready))
      return {};
    if (limit.stop.stop_requested()) throw abortedError();
    return std::make_error_code(std::errc::timed_out);
  }

  std::mutex mutex;
  std::condition_variable_any changed;
  std::deque<Message> messages;
  std::map<uint64_t, std::error_code> gone;  // By token, the mailboxes that we cannot reach, and why.
  std::error_code acceptError;               // Why callers cannot be let in, if that has gone on for a while.
};

}  // namespace tutti
