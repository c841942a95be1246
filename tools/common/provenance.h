// What a result file records of the circumstances of its run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::cli {

// In UTC, as ISO 8601 writes it.
std::string timeNow();

// Result files get passed around, so they record only settings, and none that is named like a credential.
// `variable` is NAME or NAME=value.
bool isSafeToRecord(std::string_view variable);
std::vector<std::string> recordedEnvironment();

}  // namespace tutti::cli
