// The exit codes, which are nccl-tests', and the one way in which a tool gives up.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace tutti::cli {

enum class Exit {
  success = 0,
  internal = 1,
  cuda = 2,
  nccl = 3,
  timeout = 4,
  unsupported = 5,
  usage = 6,
  wrongResult = 7,
  cannotExecute = 126,
  commandNotFound = 127,
  badSizes = 255,
};

// Prints the message and ends the process without unwinding. Other ranks may be waiting for this one inside the
// library or on the GPU, and a destructor that frees memory or a communicator would wait for them in turn.
[[noreturn]] void failWith(Exit code, std::string_view message);

template <class... Args>
[[noreturn]] void fail(Exit code, fmt::format_string<Args...> format, Args&&... args) {
  failWith(code, fmt::format(format, std::forward<Args>(args)...));
}

// The hook is given a failure before it is printed, and returns the message to print. Set it while there is one thread.
using FailureHook = std::function<std::string(Exit, std::string_view)>;
void setFailureHook(FailureHook hook);

// Runs the body of a program or thread, and makes a failure of any exception that escapes it.
Exit guarded(const std::function<Exit()>& body);

}  // namespace tutti::cli

// The measuring code uses these names in every file.
namespace tutti::perf {
using cli::Exit;
using cli::fail;
using cli::failWith;
using cli::guarded;
using cli::setFailureHook;
}  // namespace tutti::perf
