// How every kernel is given its works and launched.
#pragma once

#include <algorithm>

#include "exec/cuda/kernel.h"

namespace tutti {

// Large arguments make a launch slower, so the common case of one work has kernels of its own.
template <size_t Capacity>
struct Arguments {
  KernelContext context;
  StartId start;
  int16_t count;
  int16_t groupWarps;  // Only for the general kernel.
  Work works[Capacity];

  __device__ int size() const { return Capacity == 1 ? 1 : count; }
};
static_assert(sizeof(Arguments<kMaxWorksPerLaunch>) <= 4096);

template <size_t Capacity>
using Kernel = void (*)(Arguments<Capacity>);

// With programmatic dependent launch, from Hopper on, a kernel's blocks may start while the kernel before it is ending.
// So each kernel begins with this, which returns when that one has ended and its stores can be seen.
__device__ __forceinline__ void awaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

struct BlockShape {
  int warps;
  int groupWarps;
  size_t sharedBytes;
};

template <size_t Capacity>
cudaError_t launchWorks(Kernel<Capacity> kernel, const Launch& launch, BlockShape block) {
  Arguments<Capacity> arguments{launch.context,
                                launch.start,
                                static_cast<int16_t>(launch.works.size()),
                                static_cast<int16_t>(block.groupWarps),
                                {}};
  std::copy(launch.works.begin(), launch.works.end(), arguments.works);
  unsigned blocks = 1;
  for (const Work& work : launch.works) blocks = std::max<unsigned>(blocks, work.firstChannel + work.channels);
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{blocks,
                                  static_cast<unsigned>(block.warps * kWarpThreads),
                                  block.sharedBytes,
                                  launch.stream,
                                  &early,
                                  launch.mayStartEarly ? 1U : 0U};
  void* pointers[] = {&arguments};
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), pointers);
}

}  // namespace tutti
