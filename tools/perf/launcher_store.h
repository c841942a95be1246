// Passes one word from rank 0 to the other ranks, through the key-value store of an MPI launcher.
#pragma once

#include "perf/launch.h"

namespace tutti::perf {

// All ranks call it, before they start a thread or use CUDA, and all get the `word` of rank 0. It has no space or "=".
std::string shareThroughLauncher(const Launch& launch, const std::string& value, int timeoutSeconds);

}  // namespace tutti::perf
