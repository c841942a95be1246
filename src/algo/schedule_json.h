// A job's schedule as JSON. docs/schedules.md describes the format. Versions 1 and 2 are read, and 2 is written.
#pragma once

#include <string>
#include <string_view>

#include "algo/schedule.h"

namespace tutti {

// These bound the verifier's time and memory.
inline constexpr size_t kMaxScheduleFileBytes = 16 << 20;
inline constexpr int kMaxScheduleRanks = 256;
inline constexpr int kMaxScheduleChunks = 1024;
inline constexpr int kMaxScheduleLanes = 16;
inline constexpr int kMaxLaneSteps = 4096;
inline constexpr int kMaxScheduleVariants = 64;
// Over all steps that handle several chunks: their chunks, times their sources and destinations.
inline constexpr size_t kMaxRangeAccesses = 4 << 20;

// Throws an Error that gives `origin`, the place in the text and the cause. What it returns has yet to be verified.
JobSchedule parseSchedule(std::string_view text, std::string_view origin);

// A step to a line. Equal schedules give equal text.
std::string toJson(const JobSchedule& schedule);

}  // namespace tutti
