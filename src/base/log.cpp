#include "base/log.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "base/files.h"
#include "base/fork.h"
#include "base/process.h"
#include "base/settings/settings.h"
#include "base/settings/sources.h"
#include "base/text.h"

namespace tutti {
namespace {

enum class Level { silent, version, warn, info };

thread_local int threadDevice = 0;

Level parseLevel(std::string_view text) {
  if (equalsIgnoringCase(text, "VERSION")) return Level::version;
  if (equalsIgnoringCase(text, "WARN")) return Level::warn;
  for (const char* word : {"INFO", "ABORT", "TRACE"}) {
    if (equalsIgnoringCase(text, word)) return Level::info;
  }
  return Level::silent;
}

unsigned parseSubsystems(std::string_view text) {
  static constexpr std::array kNames = {"INIT", "COLL",  "P2P",  "SHM",   "NET",       "GRAPH", "TUNING",
                                        "ENV",  "ALLOC", "CALL", "PROXY", "BOOTSTRAP", "REG"};
  const bool inverted = consume(text, '^');
  unsigned mask = 0;
  for (std::string_view word : split(text, ',')) {
    for (size_t bit = 0; bit < kNames.size(); ++bit) {
      if (equalsIgnoringCase(word, kNames[bit]) || equalsIgnoringCase(word, "ALL")) mask |= 1U << bit;
    }
  }
  return inverted ? ~mask : mask;
}

std::string linePrefix() { return fmt::format("{}:{}:{} [{}]", shortHostName(), getpid(), gettid(), threadDevice); }

void writeLine(std::FILE* stream, const std::string& line) {
  std::fwrite(line.data(), 1, line.size(), stream);
  std::fflush(stream);
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

struct Log {
  Log() { configure(); }

  void configure() {
    // Settings::fromEnvironment() would throw for a malformed nccl.conf, and the log must work to report that error.
    const Settings settings(SettingSources::read());
    const std::scoped_lock lock(mutex);
    level = parseLevel(settings.text("NCCL_DEBUG"));
    infoMask = level == Level::info ? parseSubsystems(settings.text("NCCL_DEBUG_SUBSYS")) : 0;
    versionShown = false;
    mentioned.clear();
    file.reset();
    const std::string name = expandFileName(settings.text("NCCL_DEBUG_FILE"));
    if (level < Level::warn || name.empty()) return;
    file.reset(std::fopen(name.c_str(), "we"));
    if (!file) writeLine(stderr, fmt::format("{}\n", systemError("open NCCL_DEBUG_FILE " + name).what()));
  }

  std::FILE* stream() const { return file ? file.get() : stdout; }

  // Every API call reads the mask of enabled subsystems, so it is atomic and does not need the mutex.
  std::atomic<unsigned> infoMask;
  ProcessMutex mutex;
  Level level = Level::silent;
  bool versionShown = false;
  std::unique_ptr<std::FILE, CloseFile> file;
  std::string lastWarning;
  std::set<std::string> mentioned;
};

}  // namespace

bool logsInfo(Subsystem subsystem) {
  return (processWide<Log>().infoMask.load(std::memory_order_relaxed) >> static_cast<int>(subsystem) & 1) != 0;
}

void writeInfo(std::string_view text) {
  Log& log = processWide<Log>();
  const std::scoped_lock lock(log.mutex);
  writeLine(log.stream(), fmt::format("{} NCCL INFO {}\n", linePrefix(), text));
}

void logWarning(std::string_view text, SourceLine where) {
  Log& log = processWide<Log>();
  const std::scoped_lock lock(log.mutex);
  log.lastWarning = text;
  if (log.level < Level::warn) return writeLine(stderr, fmt::format("{} NCCL WARN {}\n", linePrefix(), text));
  std::string_view file = where.file;
  file.remove_prefix(file.rfind('/') + 1);
  writeLine(log.stream(), fmt::format("\n[{:%F %T}] {} {}:{} NCCL WARN {}\n", fmt::localtime(std::time(nullptr)),
                                      linePrefix(), file, where.line, text));
}

std::string lastWarning() {
  Log& log = processWide<Log>();
  const std::scoped_lock lock(log.mutex);
  return log.lastWarning;
}

bool isFirstMention(std::string_view text) {
  Log& log = processWide<Log>();
  const std::scoped_lock lock(log.mutex);
  return log.mentioned.emplace(text).second;
}

void logVersion(int rank, std::string_view version) {
  Log& log = processWide<Log>();
  const std::scoped_lock lock(log.mutex);
  const bool due = log.level == Level::info || (log.level != Level::silent && rank == 0);
  if (!due || std::exchange(log.versionShown, true)) return;
  const std::string prefix = log.level == Level::info ? linePrefix() + " NCCL INFO " : "";
  writeLine(log.stream(), fmt::format("{}NCCL version {}\n", prefix, version));
}

void setLogDevice(int device) { threadDevice = device; }

void resetLog() { processWide<Log>().configure(); }

}  // namespace tutti
