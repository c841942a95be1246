// One rank's trace: rings of records in memory, which go to TUTTI_TRACE when its communicator or its process ends.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/settings/settings.h"
#include "device/device.h"
#include "trace/trace_record.h"

namespace tutti {

class TraceFile;

// Reports a call of the C API, from construction to destruction. If no profiler is attached it only tests a pointer.
class ApiCallScope {
 public:
  explicit ApiCallScope(const char* function) noexcept;
  ApiCallScope(const ApiCallScope&) = delete;
  ~ApiCallScope();

 private:
  [[maybe_unused]] bool isOpen_ = false;
};

class Trace {
 public:
  // Rings, each of which is shown as one track.
  struct Tracks {
    std::vector<std::string> names;
    Memory memory;  // Whole pages, so that a GPU can pin them.
    size_t bytes;
    std::vector<uint32_t> counts;
    TraceRings rings;
    int64_t clockOffset;  // now(), less the writers' clock.
  };

  // Null if TUTTI_TRACE is not set. Also, after a warning, if the file cannot be used: that does not stop a job.
  static std::unique_ptr<Trace> open(const Settings& settings, uint64_t communicator, int rank, int ranks);
  Trace(TraceFile& file, std::string title, int rank);
  Trace(const Trace&) = delete;
  ~Trace();

  static uint64_t now() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  // Track channel * suffixes.size() + i is called "channel N suffixes[i]". They last as long as the trace.
  const Tracks& addTracks(int channels, const std::vector<std::string>& suffixes, int64_t clockOffset = 0);

  // Marks a call, and names the records that have its signature.
  void noteCall(uint64_t signature, const char* name, size_t bytes, const char* algorithm, const char* protocol);

 private:
  struct CallName {
    const char* name;
    std::string description;
  };
  struct Registry;

  const Tracks& addTracks(std::vector<std::string> names, int64_t clockOffset);
  void write() noexcept;
  std::string eventsOf(const Tracks& tracks, int ring, int process, int thread) const;
  const CallName& nameOf(uint32_t call) const;
  std::string detailsOf(const TraceRecord& record) const;

  TraceFile& file_;
  std::string title_;
  int rank_;
  int64_t toFileTime_;
  std::mutex mutex_;  // The process may exit on another thread.
  std::vector<std::unique_ptr<Tracks>> tracks_;
  TraceRings calls_;
  // When the first is full it becomes the second, so the newest calls always have their names.
  std::map<uint32_t, CallName> callNames_;
  std::map<uint32_t, CallName> olderCallNames_;
};

}  // namespace tutti
