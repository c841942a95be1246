#include "common/failure.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>

namespace tutti::cli {
namespace {

FailureHook failureHook;

}  // namespace

void setFailureHook(FailureHook hook) { failureHook = std::move(hook); }

void failWith(Exit code, std::string_view message) {
  // Threads often fail together, and the first failure is usually the cause. The mutex is never unlocked, so later
  // threads block here until the process exits.
  static std::mutex firstFailure;
  firstFailure.lock();
  std::fflush(stdout);
  const std::string text = failureHook ? failureHook(code, message) : std::string(message);
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, text.c_str());
  std::_Exit(static_cast<int>(code));
}

Exit guarded(const std::function<Exit()>& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    failWith(Exit::internal, error.what());
  }
}

}  // namespace tutti::cli
