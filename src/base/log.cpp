#include "base/log.h"

#include <fmt/chrono.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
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
  static constexpr std::array kNames = {"INIT", "COLL",  "P2P",  "SHM",   "NET",  "GRAPH",     "TUNING",
                                        "ENV",  "ALLOC", "CALL", "PROXY", "NVLS", "BOOTSTRAP", "REG"};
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

// The standard stream that already writes to a file, or null. A second opening would have a position of its own, and
// the two would write over each other.
std::FILE* standardStreamTo(const std::string& path) {
  struct stat named {};
  if (stat(path.c_str(), &named) != 0) return nullptr;
  for (std::FILE* const stream : {stderr, stdout}) {
    struct stat open {};
    if (fstat(fileno(stream), &open) == 0 && open.st_dev == named.st_dev && open.st_ino == named.st_ino) return stream;
  }
  return nullptr;
}

struct Log {
  Log() { configure(); }

  void configure() {
    // Settings::fromEnvironment() would throw for a malformed nccl.conf, and the log must work to report that error.
    const Settings current(SettingSources::read());
    const std::scoped_lock lock(mutex);
    settings = current;
    level = parseLevel(settings.text("NCCL_DEBUG"));
    infoMask = level == Level::info ? parseSubsystems(settings.text("NCCL_DEBUG_SUBSYS")) : 0;
    versionShown = false;
    mentioned.clear();
    file.reset();
    stream = stdout;
    const std::string name = expandFileName(settings.text("NCCL_DEBUG_FILE"));
    if (level < Level::warn || name.empty()) return;
    if (std::FILE* const standard = standardStreamTo(name)) {
      stream = standard;
      return;
    }
    // Appending keeps what is there, and the lines of other processes that share the file.
    file.reset(std::fopen(name.c_str(), "ae"));
    if (!file) return writeLine(stderr, fmt::format("{}\n", systemError("open NCCL_DEBUG_FILE " + name).what()));
    stream = file.get();
  }

  // Every API call reads the mask of enabled subsystems, so it is atomic and does not need the mutex.
  std::atomic<unsigned> infoMask;
  ProcessMutex mutex;
  Level level = Level::silent;
  bool versionShown = false;
  std::unique_ptr<std::FILE, CloseFile> file;
  std::FILE* stream = stdout;
  Settings settings;
  std::string lastWarning;
  std::set<std::string> mentioned;
};

}  // namespace

bool logsInfo(Subsystem subsystem) { return logsInfoOfAny(1UL << static_cast<int>(subsystem)); }

bool logsInfoOfAny(unsigned long subsystemBits) {
  return (processWide<Log>().infoMask.load(std::memory_order_relaxed) & subsystemBits) != 0;
}

void writeInfo(std::string_view text) {
  Log& log = processWide<Log>();
  const std::scoped_lock lock(log.mutex);
  writeLine(log.stream, fmt::format("{} NCCL INFO {}\n", linePrefix(), text));
}

void logWarning(std::string_view text, SourceLine where) {
  Log& log = processWide<Log>();
  const std::scoped_lock lock(log.mutex);
  log.lastWarning = text;
  if (log.level < Level::warn) return writeLine(stderr, fmt::format("{} NCCL WARN {}\n", linePrefix(), text));
  std::string_view file = where.file;
  file.remove_prefix(file.rfind('/') + 1);
  writeLine(log.stream, fmt::format("\n[{:%F %T}] {} {}:{} NCCL WARN {}\n", fmt::localtime(std::time(nullptr)),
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
  writeLine(log.stream, fmt::format("{}NCCL version {}\n", prefix, version));
}

void sendLogToStderr() {
  Log& log = processWide<Log>();
  const std::scoped_lock lock(log.mutex);
  if (log.stream == stdout) log.stream = stderr;
}

void setLogDevice(int device) { threadDevice = device; }

void resetLog() { processWide<Log>().configure(); }

void refreshUncachedLog(const Settings& settings) {
  const std::string uncached = settings.text("NCCL_NO_CACHE");
  Log& log = processWide<Log>();
  std::unique_lock lock(log.mutex);
  for (size_t row = 0; row < kSettingRows.size(); ++row) {
    const auto isListed = [&](std::string_view name) { return name == kSettingRows[row].name || name == "ALL"; };
    if (kSettingRows[row].scope != SettingScope::logging || !std::ranges::any_of(split(uncached, ','), isListed) ||
        settings.spelling(row) == log.settings.spelling(row))
      continue;
    lock.unlock();
    return log.configure();
  }
}

}  // namespace tutti
