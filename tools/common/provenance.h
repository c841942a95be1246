// What a result file records about its run: the time, and the environment variables that are safe to share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::cli {

// The current time in UTC, in ISO 8601.
std::string timeNow();

// Whether a variable, given as NAME or NAME=value, may go into a result file. Such files are shared, so only NCCL_,
// TUTTI_ and CUDA_ variables may, and none whose name suggests a credential.
bool isSafeToRecord(std::string_view variable);

// The variables of this process that are safe to record, as sorted NAME=value entries.
std::vector<std::string> recordedEnvironment();

}  // namespace tutti::cli
