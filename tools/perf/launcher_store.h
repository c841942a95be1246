// Broadcasts a short string from rank 0 to the other processes, through the key-value store of an MPI launcher.
#pragma once

#include "perf/launch.h"

namespace tutti::perf {

// Returns rank 0's `value`, which must contain no space and no "=". Every process must call this once, before it starts
// a thread or uses CUDA, because it forks.
std::string shareThroughLauncher(const Launch& launch, const std::string& value, int timeoutSeconds);

}  // namespace tutti::perf
