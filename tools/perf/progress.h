// Shows the progress of a long run, on the last line of a terminal.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

namespace tutti::perf {

// The constructor prints the line and the destructor erases it, so nothing else should be printed in between. It prints
// only if standard error is a terminal.
class ProgressLine {
 public:
  ProgressLine(size_t done, size_t total, std::string_view activity) {
    // The text is cut to fit 80 columns, because a line that has wrapped cannot be erased.
    if (isShown_) std::fputs(fmt::format("[{}/{}] {:.66}", done + 1, total, activity).c_str(), stderr);
  }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (isShown_) std::fputs("\r\x1b[K", stderr);
  }

 private:
  bool isShown_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace tutti::perf
