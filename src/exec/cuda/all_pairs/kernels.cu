// The kernels that run Direct. They follow the roles from which its schedule is made, and tests hold them to its
// results.
#include "exec/cuda/all_pairs/ll.cuh"
#include "exec/cuda/all_pairs/simple.cuh"
#include "exec/cuda/launch.cuh"
#include "exec/cuda/tracer.cuh"

namespace tutti {
namespace {

template <size_t Capacity, class Arithmetic, Path ThePath, int Batch, Shots Known = Shots::none>
__global__ void __launch_bounds__(kMaxBlockWarps* kWarpThreads, 2)
    runAllPairsLl(const __grid_constant__ Arguments<Capacity> arguments) {
  awaitEarlierKernels();
  for (int index = 0; index < arguments.size(); ++index) {
    const Work& work = arguments.works[index];
    if (Capacity > 1 && blockIdx.x >= work.channels) continue;
    if (Capacity > 1) traceAllPairs(arguments.context, work, true);
    const bool finished = AllPairsLl<Arithmetic, ThePath, Batch, Known>(arguments.context, work).run();
    if (Capacity > 1) traceAllPairs(arguments.context, work, false);
    if (!finished) return;
  }
}

template <class Arithmetic, int BlocksPerMultiprocessor, int Rows = 4 / BlocksPerMultiprocessor>
__global__ void __launch_bounds__(kMaxBlockWarps* kWarpThreads, BlocksPerMultiprocessor)
    runAllPairsSimple(const __grid_constant__ Arguments<1> arguments) {
  awaitEarlierKernels();
  traceAllPairs(arguments.context, arguments.works[0], true);
  AllPairsSimple<Arithmetic, Rows>(arguments.context, arguments.works[0]).run();
  traceAllPairs(arguments.context, arguments.works[0], false);
}

// Each common kind of arithmetic has kernels to itself. They are short, which is what a small call's time depends on,
// and make no calls, which leaves them the registers for a large one's loads.
enum Kind { copies, floatSums, bfloatSums, halfSums, anything, folds };

template <int Blocks>
constexpr Kernel<1> kSimpleKernels[] = {runAllPairsSimple<Copy, Blocks>,
                                        runAllPairsSimple<FloatSum, Blocks>,
                                        runAllPairsSimple<BfloatSum, Blocks>,
                                        runAllPairsSimple<HalfSum, Blocks>,
                                        runAllPairsSimple<AnySum, Blocks, 2 / Blocks>,
                                        runAllPairsSimple<AnyFold, Blocks>};

// For one work of one slice a channel. A lone warp takes about 3 ns an instruction, so these leave out all that they
// can, tracing too.
template <int Batch, Shots Known>
constexpr Kernel<1> kShortLlKernels[] = {
    runAllPairsLl<1, Copy, Path::fast, Batch, Known>, runAllPairsLl<1, FloatSum, Path::fast, Batch, Known>,
    runAllPairsLl<1, BfloatSum, Path::fast, Batch, Known>, runAllPairsLl<1, HalfSum, Path::fast, Batch, Known>,
    runAllPairsLl<1, AnySum, Path::general, 2>};

constexpr const Kernel<1>* kShortLlTables[][2] = {{kShortLlKernels<2, Shots::one>, kShortLlKernels<2, Shots::two>},
                                                  {kShortLlKernels<4, Shots::one>, kShortLlKernels<4, Shots::two>}};

constexpr size_t kMany = kMaxWorksPerLaunch;
constexpr Kernel<kMany> kLlKernels[] = {
    runAllPairsLl<kMany, Copy, Path::fast, 4>, runAllPairsLl<kMany, FloatSum, Path::fast, 4>,
    runAllPairsLl<kMany, BfloatSum, Path::fast, 4>, runAllPairsLl<kMany, HalfSum, Path::fast, 4>,
    runAllPairsLl<kMany, AnySum, Path::general, 2>};

Kind kindOf(const Work& work) {
  if (work.roles.sources.count <= 1 && work.reduction.scaling == Scaling::none) return copies;
  if (!isInline(work.reduction)) return widens(work.reduction) ? anything : folds;
  return work.reduction.type == ncclFloat32 ? floatSums : work.reduction.type == ncclBfloat16 ? bfloatSums : halfSums;
}

Kind llKindOf(const Work& work) {
  const bool isWords =
      isAligned(work.input, 8) && isAligned(work.output, 8) && work.chunkBytes % 8 == 0 && work.totalBytes % 8 == 0;
  return isWords ? std::min(kindOf(work), anything) : anything;
}

// A warp for each row that can be moved at once, and one more that is free to watch the labels.
int warpsWanted(const Work& work, int ranks) {
  if (work.protocol == Protocol::simple) return kMaxBlockWarps;
  const auto rows = static_cast<int>(divideUp(work.sliceBytes, rowBytes(Protocol::ll)));
  return 1 + rows * (work.shots == Shots::two ? ranks - 1 : 1);
}

}  // namespace

std::vector<const void*> allPairsKernels() {
  std::vector<const void*> kernels;
  const auto add = [&](auto kernel) { kernels.push_back(reinterpret_cast<const void*>(kernel)); };
  std::ranges::for_each(kSimpleKernels<1>, add);
  std::ranges::for_each(kSimpleKernels<2>, add);
  std::ranges::for_each(kLlKernels, add);
  for (const auto& tables : kShortLlTables) {
    for (const Kernel<1>* table : tables) std::for_each_n(table, anything + 1, add);
  }
  return kernels;
}

size_t sharedBytesOfAllPairs(int ranks) { return ranks * (4 * sizeof(DataPtr) + 2 * sizeof(PortState)); }

cudaError_t launchAllPairsKernel(const Launch& launch) {
  const int ranks = launch.context.ranks;
  BlockShape block{static_cast<int>(divideUp(2 * ranks, kWarpThreads)), 0, sharedBytesOfAllPairs(ranks)};
  // A multiprocessor sets aside shared memory for the first block that it gets, and cannot add to that until it is
  // empty. A waiting block that had asked for little would keep out the general kernel's, which could deadlock.
  if (launch.density == Density::twoPerMultiprocessor)
    block.sharedBytes = std::max(block.sharedBytes, sharedBytesOfGeneral());
  for (const Work& work : launch.works)
    block.warps = std::max(block.warps, std::min(launch.blockWarps, warpsWanted(work, ranks)));
  if (launch.works[0].protocol == Protocol::simple) {
    const auto& kernels = launch.density == Density::onePerMultiprocessor ? kSimpleKernels<1> : kSimpleKernels<2>;
    return launchWorks(kernels[kindOf(launch.works[0])], launch, block);
  }
  const Work& first = launch.works[0];
  Kind kind = llKindOf(first);
  if (launch.works.size() == 1 && first.channelBytes <= first.sliceBytes && launch.context.trace == nullptr)
    return launchWorks(kShortLlTables[ranks > 2][first.shots == Shots::two][kind], launch, block);
  if (!std::ranges::all_of(launch.works, [&](const Work& work) { return llKindOf(work) == kind; })) kind = anything;
  return launchWorks(kLlKernels[kind], launch, block);
}

}  // namespace tutti
