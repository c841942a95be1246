// Runs a task that may hang or crash in a new process of this same program, so that the doctor survives it.
//
// The subprocess reads its request from standard input, and writes its reply to descriptor 3. Those, its standard
// output and its standard error are all files in memory.
#pragma once

#include <chrono>
#include <functional>

#include "base/posix.h"
#include "common/failure.h"

namespace tutti::doctor {

// The subprocess is started as `tutti doctor-subprocess TASK`.
inline constexpr std::string_view kSubprocessWord = "doctor-subprocess";

class Subprocess {
 public:
  struct Completion {
    std::string reply;
    std::string failure;                    // Empty if it succeeded.
    bool isCrash = false;                   // It failed without giving a reason: it crashed, or its time ran out.
    perf::Exit code = perf::Exit::success;  // Its exit code, if it failed and gave a reason.
    std::string log;                        // Its standard output.
  };

  Subprocess(const std::string& task, std::string_view request, int seconds);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  // Waits until the subprocess exits or its deadline passes.
  Completion finish();

 private:
  using Clock = std::chrono::steady_clock;

  bool reap(Clock::time_point deadline, int& status);

  FileDescriptor log_;
  FileDescriptor errors_;
  FileDescriptor reply_;
  int seconds_;
  Clock::time_point deadline_;
  pid_t pid_ = 0;
};

// Runs in the subprocess: reads the request, passes it to `work`, and writes the reply that `work` returns.
void serveSubprocess(const std::function<std::string(std::string_view)>& work);

}  // namespace tutti::doctor
