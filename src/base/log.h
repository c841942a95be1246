// The process's log, in the line formats of NCCL, and the text behind ncclGetLastError.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/error.h"

namespace tutti {

class Settings;

// The categories of INFO lines, among which NCCL_DEBUG_SUBSYS selects. They are numbered as plugins expect.
enum class Subsystem { init, coll, p2p, shm, net, graph, tuning, env, alloc, call, proxy, nvls, bootstrap, reg };

bool logsInfo(Subsystem subsystem);
bool logsInfoOfAny(unsigned long subsystemBits);
void writeInfo(std::string_view text);

template <class... Args>
void logInfo(Subsystem subsystem, fmt::format_string<Args...> format, Args&&... args) {
  if (logsInfo(subsystem)) writeInfo(fmt::format(format, std::forward<Args>(args)...));
}

// A warning is always printed: to the log if NCCL_DEBUG is WARN or above, and otherwise to stderr.
void logWarning(std::string_view text, SourceLine where = SourceLine::here());
std::string lastWarning();

// Returns true only the first time that it is given `text`, until resetLog(). Callers use it to print a message once in
// a process, and not once for each rank.
bool isFirstMention(std::string_view text);

// Prints the version line at most once in a process. Any rank prints it at INFO, but only rank 0 at VERSION or WARN.
void logVersion(int rank, std::string_view version);

// For a program whose stdout is data: until resetLog(), a log that has no file goes to stderr.
void sendLogToStderr();

// Sets the device number that appears in the prefix of this thread's log lines.
void setLogDevice(int device);

// Reads the logging variables again, as ncclResetDebugInit asks.
void resetLog();
// The same, if one that NCCL_NO_CACHE lists has changed.
void refreshUncachedLog(const Settings& settings);

}  // namespace tutti
