// How every kernel is given its works and launched.
#pragma once

#include <algorithm>

#include "exec/cuda/kernel.h"

namespace tutti {

template <class Works>
using Kernel = void (*)(Arguments<Works>);

// With programmatic dependent launch, from Hopper on, a kernel's blocks may start while the kernel before it is ending.
// So each kernel begins with this, which returns when that one has ended and its stores can be seen.
__device__ __forceinline__ void awaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel's blocks start early, if it asked to. They might take the multiprocessors that a peer's kernel
// needs, so a block may call this only once it has seen all blocks that it waits for.
__device__ __forceinline__ void admitNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct BlockShape {
  int warps;
  size_t sharedBytes = 0;
  // The rest is as in Arguments.
  uint8_t groupWarps = 0;
  uint8_t lanes = 0;
  bool admitsNextKernel = false;
};

inline unsigned blocksOf(std::span<const Work> works) {
  unsigned blocks = 1;
  for (const Work& work : works) blocks = std::max<unsigned>(blocks, work.firstBlock + work.blocks);
  return blocks;
}

inline void setWorks(OneWork& one, const Launch& launch) {
  if (!launch.works.empty()) one.work = launch.works[0];
}

inline void setWorks(ManyWorks& many, const Launch& launch) {
  if (launch.list != nullptr) {
    many.list = *launch.list;
  } else {
    many.count = static_cast<uint32_t>(launch.works.size());
    std::copy(launch.works.begin(), launch.works.end(), many.works);
  }
}

// The grid has the blocks that the works name, unless `blocks` is given.
template <class Works>
cudaError_t launchWorks(Kernel<Works> kernel, const Launch& launch, BlockShape block, unsigned blocks = 0) {
  Arguments<Works> arguments{launch.context, launch.start, block.groupWarps, block.lanes, block.admitsNextKernel, {}};
  setWorks(arguments.works, launch);
  cudaLaunchAttribute attributes[3]{};
  cudaLaunchConfig_t config{.gridDim = blocks != 0 ? blocks : blocksOf(launch.works),
                            .blockDim = static_cast<unsigned>(block.warps * kWarpThreads),
                            .dynamicSmemBytes = block.sharedBytes,
                            .stream = launch.stream,
                            .attrs = attributes};
  const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    attributes[config.numAttrs].id = id;
    return attributes[config.numAttrs++].val;
  };
  if (launch.mayStartEarly)
    add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
  // Between domains only fences of system scope order anything, and the kernels use no other towards their peers.
  if (launch.isInRemoteDomain) add(cudaLaunchAttributeMemSyncDomain).memSyncDomain = cudaLaunchMemSyncDomainRemote;
#if CUDART_VERSION >= 12030
  if (launch.event != nullptr) add(cudaLaunchAttributeLaunchCompletionEvent).launchCompletionEvent.event = launch.event;
#endif
  void* pointers[] = {&arguments};
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), pointers);
}

}  // namespace tutti
