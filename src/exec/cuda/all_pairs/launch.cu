// Chooses and launches the kernel for works whose schedule has the all-pairs shape. See algo/all_pairs.h.
#include "exec/cuda/all_pairs/kernels.cuh"
#include "exec/cuda/all_pairs/works.cuh"

namespace tutti {
namespace {

ArithmeticKind kindOf(const Work& work) {
  if (work.roles.sources.count <= 1 && work.reduction.scaling == Scaling::none) return copies;
  const Reduction& reduction = work.reduction;
  if (isInline(reduction) && reduction.type == ncclFloat32) return floatSums;
  if (!widens(reduction)) return folds;
  if (!isInline(reduction)) return anything;
  return reduction.type == ncclBfloat16 ? bfloatSums : halfSums;
}

ArithmeticKind llKindOf(const Work& work) { return std::min(kindOf(work), anything); }

bool isWholeWords(const Work& work) {
  return isAligned(work.input, 8) && isAligned(work.output, 8) && work.chunkBytes % 8 == 0 && work.totalBytes % 8 == 0;
}

// A warp for each row that can be moved at once, and one more that is free to check the call tags.
int warpsWanted(const Work& work, int ranks) {
  if (work.protocol == Protocol::simple || work.bundleKey != 0) return kMaxBlockWarps;
  const auto rows = static_cast<int>(divideUp(work.sliceBytes, rowBytes(Protocol::ll)));
  return 1 + rows * (work.shots == Shots::two ? ranks - 1 : 1);
}

template <class Works>
cudaError_t launchSimple(const Launch& launch, BlockShape block) {
  ArithmeticKind kind = copies;
  for (const Work& work : launch.works) kind = std::max(kind, kindOf(work));
  const bool isAlone = launch.density == Density::onePerMultiprocessor;
  return launchWorks(isAlone ? simpleKernel<Works, 1>(kind) : simpleKernel<Works, 2>(kind), launch, block);
}

cudaError_t launchLl(const Launch& launch, BlockShape block) {
  const Work& first = launch.works[0];
  ArithmeticKind kind = llKindOf(first);
  if (!std::ranges::all_of(launch.works, [&](const Work& work) { return llKindOf(work) == kind; })) kind = anything;
  if (!std::ranges::all_of(launch.works, isWholeWords)) {
    if (!launch.isOneWork() && launch.density == Density::onePerMultiprocessor)
      return launchWorks(raggedLlKernel(kind), launch, block);
    kind = anything;
  }
  if (!launch.isOneWork()) return launchWorks(llKernel<ManyWorks>(kind, launch.density), launch, block);
  const bool isShort =
      first.channelBytes <= first.sliceBytes && first.sourcePlaces == nullptr && launch.context.trace == nullptr;
  const bool isWide = kind != copies && launch.context.ranks > 2 && launch.density == Density::onePerMultiprocessor;
  return launchWorks(isShort ? shortLlKernel(kind, first.shots, isWide) : llKernel<OneWork>(kind, launch.density),
                     launch, block);
}

}  // namespace

std::vector<const void*> allPairsKernels() {
  std::vector<const void*> kernels;
  const auto add = [&](auto... each) { (kernels.push_back(reinterpret_cast<const void*>(each)), ...); };
  for (const ArithmeticKind kind : {copies, floatSums, bfloatSums, halfSums, anything, folds}) {
    add(simpleKernel<OneWork, 1>(kind), simpleKernel<OneWork, 2>(kind));
    add(simpleKernel<ManyWorks, 1>(kind), simpleKernel<ManyWorks, 2>(kind));
    if (kind == folds) continue;
    add(raggedLlKernel(kind));
    for (const Density density : {Density::onePerMultiprocessor, Density::twoPerMultiprocessor})
      add(llKernel<OneWork>(kind, density), llKernel<ManyWorks>(kind, density));
    for (const Shots shots : {Shots::one, Shots::two})
      add(shortLlKernel(kind, shots, false), shortLlKernel(kind, shots, true));
  }
  return kernels;
}

size_t sharedBytesOfAllPairs(int ranks) {
  return ranks * (4 * sizeof(DataPtr) + 2 * sizeof(PortState)) + kWorksInBlock * sizeof(Work);
}

// A Simple kernel has one kind of arithmetic, and can copy too.
size_t countSharingAllPairsKernel(std::span<const Work> works) {
  ArithmeticKind shared = copies;
  size_t count = 0;
  for (const Work& work : works) {
    if (work.shots == Shots::none || work.protocol != works[0].protocol) break;
    const ArithmeticKind kind = work.protocol == Protocol::simple ? kindOf(work) : copies;
    if (kind != copies && shared != copies && kind != shared) break;
    shared = std::max(shared, kind);
    ++count;
  }
  return count;
}

cudaError_t launchAllPairsKernel(const Launch& launch) {
  const int ranks = launch.context.ranks;
  BlockShape block{static_cast<int>(divideUp(2 * ranks, kWarpThreads)), sharedBytesOfAllPairs(ranks)};
  // A multiprocessor sets aside shared memory for the first block that it gets, and cannot add to that until it is
  // empty. A waiting block that had asked for little would keep out the general kernel's, which could deadlock.
  if (launch.density == Density::twoPerMultiprocessor)
    block.sharedBytes = std::max(block.sharedBytes, sharedBytesOfGeneral());
  if (!launch.isOneWork()) block.warps = std::max(block.warps, kFewestWarpsForManyWorks);
  for (const Work& work : launch.works)
    block.warps = std::max(block.warps, std::min(launch.blockWarps, warpsWanted(work, ranks)));
  if (launch.works[0].protocol == Protocol::ll) return launchLl(launch, block);
  return launch.isOneWork() ? launchSimple<OneWork>(launch, block) : launchSimple<ManyWorks>(launch, block);
}

}  // namespace tutti
