// The tools' exit codes, which are those of nccl-tests, and the functions by which a tool reports a failure and exits.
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

// failWith passes each failure to the hook before printing it, and prints the message that the hook returns. The hook
// must be set while the process has one thread.
using FailureHook = std::function<std::string(Exit, std::string_view)>;
void setFailureHook(FailureHook hook);

// Runs the body of a program or thread. An exception that escapes it ends the process through failWith.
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
