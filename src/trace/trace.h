// The one interface through which the library reports what it is doing. There are two kinds of event:
// - An ApiCallScope marks a call of the C API. It goes to an attached profiler, by NVTX.
// - A Trace collects the steps, waits and proxy activity of one rank of one communicator. It goes to the file that
//   TUTTI_TRACE names, when the communicator is destroyed or the process exits.
//
// A "track" is one row of the timeline that a viewer shows, such as one lane of one channel. Each track is a ring
// buffer of TraceRecords in host memory, which an executor or the proxy writes directly.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <span>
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
  // A group of tracks that share one allocation and one clock.
  struct Tracks {
    std::vector<std::string> names;
    Memory memory;  // Whole pages, so that a GPU can pin them.
    size_t bytes;
    std::vector<uint32_t> counts;
    TraceRings rings;
    int64_t clockOffset;  // Added to the writer's times to convert them to the clock of now().
  };

  // For each channel's variant, lane and step: the peers, and whether it sends to them.
  using StepPeers = std::vector<std::vector<std::vector<std::vector<std::pair<int, bool>>>>>;

  // Returns null if TUTTI_TRACE is not set. If the file cannot be used it warns and returns null, and the job goes on.
  static std::unique_ptr<Trace> open(const Settings& settings, uint64_t communicator, int rank, int ranks);
  Trace(TraceFile& file, std::string title, uint64_t communicator, int rank);
  Trace(const Trace&) = delete;
  ~Trace();

  // The host's clock for records, in nanoseconds.
  static uint64_t now() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  // Adds a track for each channel and suffix. The one at index `channel * suffixes.size() + i` is named "channel
  // <channel> <suffixes[i]>". The tracks live as long as the trace.
  const Tracks& addTracks(int channels, const std::vector<std::string>& suffixes, int64_t clockOffset = 0);

  // Adds a call to the "calls" track, and remembers its description for the records that carry its signature.
  // With `peers`, its steps get arrows from sender to receiver.
  void noteCall(uint64_t signature, const char* name, size_t bytes, const char* algorithm, const char* protocol,
                const std::shared_ptr<const StepPeers>& peers);

 private:
  struct CallName {
    const char* name;
    std::string description;
    std::shared_ptr<const StepPeers> peers;
  };
  struct Registry;

  const Tracks& addTracks(std::vector<std::string> names, int64_t clockOffset);
  void write() noexcept;
  std::string eventsOf(const Tracks& tracks, int ring, int process, int thread) const;
  const CallName& nameOf(uint32_t call) const;
  std::string detailsOf(const TraceRecord& record) const;
  std::string arrowsOf(std::span<const TraceRecord> records, const std::string& track, int64_t clockOffset, int process,
                       int thread) const;

  TraceFile& file_;
  std::string title_;
  uint64_t communicator_;
  int rank_;
  int64_t toFileTime_;
  std::mutex mutex_;  // The exit handler may write the trace from another thread.
  std::vector<std::unique_ptr<Tracks>> tracks_;
  TraceRings calls_;
  // Descriptions by the low half of the signature. When callNames_ is full it replaces olderCallNames_, which bounds
  // the memory and keeps the newest calls.
  std::map<uint32_t, CallName> callNames_;
  std::map<uint32_t, CallName> olderCallNames_;
};

}  // namespace tutti
