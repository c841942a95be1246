// In place of running a kernel, follows its arguments through Work, the program and each LinkEnd, and checks that the
// GPU may address every pointer on the way.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>

namespace cuda_double {

struct KernelUses {
  std::set<const std::byte*> regions;
  const volatile uint32_t* stopRequested = nullptr;
};

KernelUses checkLaunch(int gpu, const std::string& kernel, const cudaLaunchConfig_t& config, const void* arguments);

}  // namespace cuda_double
