// Finds the text that nccl-tests printed within the lines of a log.
//
// A launcher, a CI system or a document may put anything before each line, and may have lost the # of the comments. So
// a comment is known by its words and a row by its shape, and what stands before them is taken as the prefix of the
// lines that follow.
//
// nccl-tests prints a row in three pieces, before and after each measurement. So the library's log messages land in the
// middle of rows, with no space before them, and the rest of the row follows some lines later.
#pragma once

#include <set>
#include <string_view>

namespace tutti::cli {

struct LogLine {
  enum class Kind { comment, rowStart, other };

  Kind kind;
  std::string_view text;  // Without the prefix, the # and any message of the library.
};

// It keeps views into the lines that it is given.
class LogLines {
 public:
  LogLine clean(std::string_view line);
  void noteHost(std::string_view name) { hosts_.insert(name); }
  int hostCount() const { return static_cast<int>(hosts_.size()); }

 private:
  std::string_view withoutPrefix(std::string_view line) const;
  std::string_view withoutMessage(std::string_view line);

  std::string_view prefix_;
  std::set<std::string_view> hosts_;
};

}  // namespace tutti::cli
