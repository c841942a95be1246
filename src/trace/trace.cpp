#include "trace/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <utility>

#include "base/files.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/process.h"
#include "trace/trace_file.h"

namespace tutti {
namespace {

// The records of one group of tracks, such as an executor's or a proxy's, take at most 16 MiB.
constexpr size_t kMaxRecords = 1 << 19;
constexpr size_t kMaxRingLength = 1 << 14;
constexpr size_t kMaxCallNames = 1 << 14;
// The Trace Event format groups tracks as the threads of a process. Here a "process" is a rank and a "thread" a track.
constexpr int kThreadsPerProcess = 1000;

constexpr std::array kActivityNames = {"wait", "step", "Direct", "zero copy", "send", "receive"};

// Returns the metadata event that names a process or a thread. Characters that JSON would have to escape become "?".
std::string nameEvent(const char* kind, int process, int thread, std::string name) {
  std::ranges::replace_if(
      name, [](char letter) { return letter < ' ' || letter > '~' || letter == '"' || letter == '\\'; }, '?');
  return fmt::format(
      ",\n"
      R"({{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
      kind, process, thread, name);
}

// Returns the wall-clock time, in nanoseconds since 1970, at which Trace::now() was zero. It is computed once, so that
// all ranks of a process get exactly the same offset.
int64_t wallTimeOfZero() {
  struct Origin {
    int64_t time = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count() -
                   static_cast<int64_t>(Trace::now());
  };
  return processWide<Origin>().time;
}

// Formats nanoseconds as microseconds with three decimals. Integer arithmetic avoids the rounding of a double.
std::string micros(int64_t nanos) {
  return fmt::format("{}{}.{:03}", nanos < 0 ? "-" : "", std::abs(nanos) / 1000, std::abs(nanos) % 1000);
}

}  // namespace

// The traces that have not been written yet. An exit handler writes them, because many programs exit without destroying
// their communicators.
struct Trace::Registry {
  Registry() {
    std::atexit([] { processWide<Registry>().writeAll(); });
  }

  void writeAll() {
    const std::scoped_lock lock(mutex);
    // The traces that a forked child has inherited are its parent's to write.
    for (const auto& [trace, opener] : std::exchange(unwritten, {})) {
      if (opener == getpid()) trace->write();
    }
  }

  ProcessMutex mutex;
  std::map<std::string, TraceFile> files;  // They stay open, so that later communicators add to them.
  std::map<Trace*, pid_t> unwritten;
};

std::unique_ptr<Trace> Trace::open(const Settings& settings, uint64_t communicator, int rank, int ranks) {
  const std::string path = expandFileName(settings.text("TUTTI_TRACE"));
  if (path.empty()) return nullptr;
  auto& registry = processWide<Registry>();
  try {
    const std::scoped_lock lock(registry.mutex);
    auto trace =
        std::make_unique<Trace>(registry.files.try_emplace(path, path).first->second,
                                fmt::format("comm {:04x} rank {:{}} of {} ({}:{})", communicator & 0xffff, rank,
                                            std::to_string(ranks - 1).size(), ranks, shortHostName(), getpid()),
                                communicator, rank);
    registry.unwritten[trace.get()] = getpid();
    return trace;
  } catch (const Error& error) {
    if (isFirstMention(error.what())) logWarning(fmt::format("TUTTI_TRACE records nothing. {}", error.what()));
    return nullptr;
  }
}

Trace::Trace(TraceFile& file, std::string title, uint64_t communicator, int rank)
    : file_(file),
      title_(std::move(title)),
      communicator_(communicator),
      rank_(rank),
      toFileTime_(wallTimeOfZero() - file.origin()),
      calls_(addTracks({"calls"}, 0).rings) {}

Trace::~Trace() {
  auto& registry = processWide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  if (registry.unwritten.erase(this) != 0) write();
}

const Trace::Tracks& Trace::addTracks(int channels, const std::vector<std::string>& suffixes, int64_t clockOffset) {
  std::vector<std::string> names;
  for (int channel = 0; channel < channels; ++channel) {
    for (const std::string& suffix : suffixes) names.push_back(fmt::format("channel {:02} {}", channel, suffix));
  }
  return addTracks(std::move(names), clockOffset);
}

const Trace::Tracks& Trace::addTracks(std::vector<std::string> names, int64_t clockOffset) {
  const size_t rings = names.size();
  const auto length = static_cast<uint32_t>(std::min(kMaxRingLength, std::bit_floor(kMaxRecords / rings)));
  const size_t bytes = rings * length * sizeof(TraceRecord);
  auto tracks = std::make_unique<Tracks>(Tracks{.names = std::move(names),
                                                .memory = allocateHostMemory(bytes),
                                                .bytes = bytes,
                                                .counts = std::vector<uint32_t>(rings),
                                                .clockOffset = clockOffset});
  tracks->rings = {reinterpret_cast<TraceRecord*>(tracks->memory.get()), tracks->counts.data(), length};
  const std::scoped_lock lock(mutex_);
  return *tracks_.emplace_back(std::move(tracks));
}

void Trace::noteCall(uint64_t signature, const char* name, size_t bytes, const char* algorithm, const char* protocol,
                     const std::shared_ptr<const StepPeers>& peers) {
  const auto call = static_cast<uint32_t>(signature);
  const std::scoped_lock lock(mutex_);
  if (callNames_.size() == kMaxCallNames) olderCallNames_ = std::exchange(callNames_, {});
  if (!callNames_.contains(call))
    callNames_[call] = {name, fmt::format("{} of {} bytes, {}, {}", name, bytes, algorithm, protocol), peers};
  const uint64_t time = now();
  calls_.add(0, {.begin = time, .end = time, .bytes = bytes, .activity = Activity::call, .call = call});
}

// The caller holds the registry's mutex. The tracks are formatted and appended one at a time, to bound the memory used.
void Trace::write() noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    const int process = file_.nextWriterId();
    file_.append(nameEvent("process", process, 0, title_) +
                 fmt::format(",\n"
                             R"({{"ph":"M","name":"process_sort_index","pid":{},"args":{{"sort_index":{}}}}})",
                             process, rank_));
    for (int thread = process * kThreadsPerProcess; const auto& tracks : tracks_) {
      for (int ring = 0; ring < std::ssize(tracks->names); ++ring) {
        if (const std::string events = eventsOf(*tracks, ring, process, ++thread); !events.empty())
          file_.append(events);
      }
    }
  } catch (...) {
    logWarning(fmt::format("The trace of rank {} is incomplete. {}", rank_, currentError().what()));
  }
}

std::string Trace::eventsOf(const Tracks& tracks, int ring, int process, int thread) const {
  const std::span all(&tracks.rings.at(ring, 0), tracks.rings.length);
  if (all[0].end == 0) return {};
  // At process exit an executor may still be running, so records that look half written are skipped.
  std::vector<TraceRecord> records;
  std::ranges::copy_if(all, std::back_inserter(records), [](const TraceRecord& record) {
    return record.begin != 0 && record.begin <= record.end && record.activity <= Activity::call;
  });
  std::ranges::stable_sort(records, {}, [](const TraceRecord& record) { return std::pair(record.begin, record.end); });

  const bool isFull = all.back().end != 0;
  std::string text = nameEvent("thread", process, thread,
                               tracks.names[ring] + (isFull ? fmt::format(" (last {} events)", all.size()) : ""));
  for (const TraceRecord& record : records) {
    text += fmt::format(
        ",\n"
        R"({{"pid":{},"tid":{},"ts":{},{}}})",
        process, thread, micros(static_cast<int64_t>(record.begin) + tracks.clockOffset + toFileTime_),
        detailsOf(record));
  }
  return text + arrowsOf(records, tracks.names[ring], tracks.clockOffset, process, thread);
}

// Both ends give a message the same id, by counting those of its FIFO. They count back from the last, since a track
// may have dropped its first events.
std::string Trace::arrowsOf(std::span<const TraceRecord> records, const std::string& track, int64_t clockOffset,
                            int process, int thread) const {
  size_t channel = 0;
  size_t lane = 0;
  if (std::sscanf(track.c_str(), "channel %zu lane %zu", &channel, &lane) != 2) return {};
  std::string text;
  std::map<std::tuple<uint32_t, int, bool>, uint64_t> counts;
  for (size_t index = records.size(); index-- > 0;) {
    const TraceRecord& record = records[index];
    const StepPeers* const peers = nameOf(record.call).peers.get();
    if (record.activity != Activity::step || peers == nullptr) continue;
    const auto& lanes = (*peers)[channel % peers->size()];
    if (lane >= lanes.size() || record.step >= lanes[lane].size()) continue;
    for (const auto& [peer, sends] : lanes[lane][record.step]) {
      uint64_t id = communicator_;
      for (const uint64_t part : {uint64_t{record.call}, uint64_t{channel}, static_cast<uint64_t>(sends ? rank_ : peer),
                                  static_cast<uint64_t>(sends ? peer : rank_), counts[{record.call, peer, sends}]++})
        id = scramble(id + part);
      const auto time = static_cast<int64_t>(sends ? record.begin : std::max(record.begin, record.end - 1));
      text += fmt::format(
          ",\n"
          R"({{"pid":{},"tid":{},"ts":{},"ph":{},"cat":"message","name":"message","id":"{:#x}"}})",
          process, thread, micros(time + clockOffset + toFileTime_), sends ? R"("s")" : R"("f","bp":"e")", id);
    }
  }
  return text;
}

const Trace::CallName& Trace::nameOf(uint32_t call) const {
  for (const auto* names : {&callNames_, &olderCallNames_}) {
    if (const auto found = names->find(call); found != names->end()) return found->second;
  }
  // This is never destroyed, because the exit handler may write a trace after static destructors have run.
  static const CallName& forgotten = *new CallName{"call", "too old for its details to be kept"};
  return forgotten;
}

std::string Trace::detailsOf(const TraceRecord& record) const {
  const CallName& call = nameOf(record.call);
  const Activity activity = record.activity;
  std::string args = fmt::format(R"("call":"{}")", call.description);
  if (activity == Activity::call) return fmt::format(R"("ph":"i","s":"t","name":"{}","args":{{{}}})", call.name, args);
  std::string name = kActivityNames[static_cast<int>(activity)];
  if (activity == Activity::send || activity == Activity::receive) {
    args = fmt::format(R"("posted":{},"completed":{})", record.step, record.chunk);
  } else if (activity == Activity::step) {
    name += fmt::format(" {}", record.step);
    args += fmt::format(R"(,"chunk":{},"bytes":{})", record.chunk, uint64_t{record.bytes});
  }
  return fmt::format(R"("ph":"X","dur":{},"name":"{}","args":{{{}}})",
                     micros(static_cast<int64_t>(record.end - record.begin)), name, args);
}

}  // namespace tutti
