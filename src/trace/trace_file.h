// A file in the Trace Event format, to which any number of ranks and processes add. It is whole JSON after each write.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/posix.h"

namespace tutti {

// Its locks belong to the process, so a process must have only one of these for a file, and one thread in it at a time.
class TraceFile {
 public:
  // Joins the trace if a living process has it open, and otherwise starts it afresh. Throws if the file holds
  // something that is not a trace.
  explicit TraceFile(std::string path);

  // The time that the file calls zero, in nanoseconds since 1970.
  int64_t origin() const { return origin_; }
  // A number from 1 that no other writer has.
  int takeNumber();
  // Each event starts with a comma.
  void append(std::string_view events);

 private:
  class Turn;

  bool lock(short kind, int byte, bool waits) const;
  void writeAt(off_t offset, std::string_view text) const;
  // Sets origin_ and numbers_, or says that this is not a trace.
  bool readHeader();
  std::string header() const;

  std::string path_;
  FileDescriptor file_;
  int64_t origin_ = 0;
  int numbers_ = 0;
};

}  // namespace tutti
