// Work that may hang or crash, done by a fresh copy of this program so that the doctor outlives it.
#pragma once

#include <chrono>
#include <functional>

#include "base/posix.h"
#include "common/failure.h"

namespace tutti::doctor {

// The copy is started as `tutti doctor-subprocess TASK`.
inline constexpr std::string_view kSubprocessWord = "doctor-subprocess";

class Subprocess {
 public:
  struct Completion {
    std::string reply;
    std::string failure;                    // Empty if it succeeded.
    bool isCrash = false;                   // It failed without giving a reason: it crashed, or its time ran out.
    perf::Exit code = perf::Exit::success;  // That which came with a reason.
    std::string log;                        // Its standard output.
  };

  Subprocess(const std::string& task, std::string_view request, int seconds);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  // Waits for the copy until its time is up.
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

// The copy's side: reads the question, and writes the answer that `work` gives.
void serveSubprocess(const std::function<std::string(std::string_view)>& work);

}  // namespace tutti::doctor
