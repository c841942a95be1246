// The file behind TUTTI_TRACE, in the Trace Event format that Perfetto opens. Any number of ranks and processes append
// to it under a file lock, and it is valid JSON after each append. Its first event is a header that they share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/posix.h"

namespace tutti {

// fcntl locks belong to a process, not to a descriptor or a thread. So a process must have only one TraceFile for a
// path, and only one thread may use it at a time.
class TraceFile {
 public:
  // Joins the trace if a living process has it open, and otherwise starts it afresh. Throws if the file holds
  // something that is not a trace.
  explicit TraceFile(std::string path);

  // Returns the wall-clock time of the file's timestamp zero, in nanoseconds since 1970.
  int64_t origin() const { return origin_; }
  // Returns a number, counting from 1, that no other writer of this file has been given.
  int nextWriterId();
  // Inserts events before the closing bracket. Each event must start with a comma.
  void append(std::string_view events);

 private:
  class WriteLock;

  bool lock(short kind, int byte, bool waits) const;
  void writeAt(off_t offset, std::string_view text) const;
  // Reads origin_ and writers_ from the file. Returns false if the file does not start with a trace's header.
  bool readHeader();
  std::string header() const;

  std::string path_;
  FileDescriptor file_;
  int64_t origin_ = 0;
  int writers_ = 0;
};

}  // namespace tutti
