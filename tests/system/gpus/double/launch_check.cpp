#include "launch_check.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <span>

#include "exec/cuda/kernel.h"
#include "machine.h"
#include "memory.h"

namespace cuda_double {
namespace {

using namespace tutti;

// The addresses that peers have given a rank lie in that rank's process, so they wait for it in a file.
std::string pathOfOffers(int rank) { return fmt::format("{}/offers-{}", variable("DOUBLE_FOLDER"), rank); }

class LaunchCheck {
 public:
  LaunchCheck(int gpu, const KernelContext& context) : gpu_(gpu), context_(context) {
    use(context.state, 1, "the kernels' state");
    use(context.status, 1, "the executor's status");
    uses.stopRequested = read(context.stopRequested, 1, "the stop flag").data();
  }

  void check(const Work& work) {
    const size_t inputBytes = work.inputIsOneChunk ? work.chunkBytes : work.totalBytes;
    const size_t outputBytes = work.outputIsOneChunk ? work.chunkBytes : work.totalBytes;
    if (work.input != nullptr) use(work.input, inputBytes, "the input");
    if (work.output != nullptr) use(work.output, outputBytes, "the output");
    if (work.sourcePlaces != nullptr) use(work.sourcePlaces, context_.ranks, "the order of a sum");
    if (work.inputOffsets != nullptr) offer(work.input, inputBytes, work.inputOffsets);
    if (work.outputOffsets != nullptr) offer(work.output, outputBytes, work.outputOffsets);
    work.shots == Shots::none ? checkLanes(work) : checkAllPairs(work);
  }

  void check(const ManyWorks& many, unsigned blocks) {
    std::map<std::pair<const void*, int>, unsigned> blockOfChannel;
    for (unsigned block = 0; block < blocks; ++block) {
      const uint32_t* const first = many.list.firstOfBlock + block;
      std::span<const Work> works(many.works, many.count);
      if (first[1] != first[0]) works = read(many.list.works + first[0], first[1] - first[0], "the work list");
      for (const Work& work : works) {
        require(work.firstBlock + work.blocks <= static_cast<int>(blocks), "a work lacks some of its blocks");
        if (!work.hasBlock(block)) continue;
        for (int channel = static_cast<int>(block) - work.firstBlock; channel < work.channels; channel += work.blocks) {
          const auto known = blockOfChannel.try_emplace({work.program, work.firstChannel + channel}, block).first;
          require(known->second == block, "two blocks of a launch run one channel");
        }
        if (block == work.firstBlock) check(work);
      }
    }
  }

  KernelUses uses;

 private:
  template <class T>
  const Region& use(const T* first, size_t count, const char* what) {
    const Region& region = requireAddressable(gpu_, first, count * sizeof(T), what);
    uses.regions.insert(region.first);
    return region;
  }

  template <class T>
  std::span<const T> read(const T* first, size_t count, const char* what) {
    use(first, count, what);
    return {reinterpret_cast<const T*>(contentsOf(gpu_, first, count * sizeof(T), what)), count};
  }

  void checkLanes(const Work& work) {
    const auto* const lanes = static_cast<const LaneProgram*>(work.program) + size_t{work.firstChannel} * work.lanes;
    for (const LaneProgram& lane : read(lanes, size_t{work.channels} * work.lanes, "the program")) {
      if (lane.stepCount != 0) use(lane.steps, lane.stepCount, "the steps");
      if (lane.ranges != nullptr) use(lane.ranges, lane.stepCount, "the steps' ranges");
      if (lane.scratch.data != nullptr) use(lane.scratch.data, lane.scratch.chunkPitch, "the scratch");
      for (int port = 0; port < kMaxLanePorts; ++port)
        checkEnd(lane.ports[port], (lane.sendingPorts >> port & 1) != 0, work.protocol);
    }
  }

  void checkAllPairs(const Work& work) {
    const size_t ranks = context_.ranks;
    const auto ports = read(static_cast<const AllPairsPort*>(work.program) + 2 * ranks * work.firstBlock,
                            2 * ranks * work.channels, "the ports");
    for (size_t index = 0; index < ports.size(); ++index)
      checkEnd(ports[index].end, index / ranks % 2 == 0, work.protocol);
  }

  void checkEnd(const LinkEnd& end, bool sends, Protocol protocol) {
    if (end.position == nullptr) return;
    use(end.position, 1, "a link's position");
    use(end.ownCount, 1, "the counter that a link publishes");
    const Region& polled = use(end.peerCount, 1, "the counter that a link polls");
    require(polled.kind == MemoryKind::pinned || polled.owner == gpu_, "GPU {} polls a peer's memory", gpu_);
    const Region& slots = use(end.slots, context_.format.fifoBytes(), "a link's slots");
    if (!sends || end.peer == LinkEnd::kNoPeer) return;
    const bool isOnHost = slots.kind == MemoryKind::pinned;
    require(protocol != Protocol::ll128 || (!isOnHost && (slots.owner == gpu_ || hasNvlink(gpu_, slots.owner))),
            "GPU {} sends by LL128 over PCIe, where a line may arrive in pieces", gpu_);
    static std::set<std::string> printed;
    const std::string line =
        fmt::format("link {} {} {} {}\n", context_.rank, end.peer, nameOf(protocol), isOnHost ? "host" : "gpu");
    if (printed.insert(line).second) fmt::print("{}", line);
  }

  void offer(const std::byte* buffer, size_t bytes, PeerOffsets offsets) {
    const std::span<const uint64_t> words = read(offsets, context_.ranks, "the peer offsets");
    for (int peer = 0; peer < context_.ranks; ++peer) {
      if (peer == context_.rank || words[peer] == 0) continue;
      const uint64_t address = reinterpret_cast<uint64_t>(buffer) + words[peer] - kMapped;
      std::ofstream(pathOfOffers(peer), std::ios::app) << fmt::format("{} {} {}\n", address, bytes, gpu_);
    }
  }

  int gpu_;
  const KernelContext& context_;
};

bool isInRemoteDomain(const cudaLaunchConfig_t& config) {
  return std::ranges::any_of(std::span(config.attrs, config.numAttrs), [](const cudaLaunchAttribute& each) {
    return each.id == cudaLaunchAttributeMemSyncDomain && each.val.memSyncDomain == cudaLaunchMemSyncDomainRemote;
  });
}

}  // namespace

KernelUses checkLaunch(int gpu, const std::string& kernel, const cudaLaunchConfig_t& config, const void* arguments) {
  require(isInRemoteDomain(config) == (variable("NCCL_MEM_SYNC_DOMAIN") != "0"),
          "a kernel is launched in the wrong memory domain");
  // All arguments start alike.
  const auto& given = *static_cast<const Arguments<OneWork>*>(arguments);
  LaunchCheck check(gpu, given.context);
  if (kernel.find("ManyWorks") != std::string::npos) {
    check.check(static_cast<const Arguments<ManyWorks>*>(arguments)->works, config.gridDim.x);
  } else if (given.works.work.channels != 0) {
    check.check(given.works.work);
  }
  return check.uses;
}

int checkOfferedBuffers(int rank) {
  const auto lock = lockDouble();
  std::ifstream offers(pathOfOffers(rank));
  int count = 0;
  uint64_t address = 0;
  size_t bytes = 0;
  for (int owner = 0; offers >> address >> bytes >> owner; ++count) {
    const Region& region = requireAddressable(currentGpu(), reinterpret_cast<void*>(address), bytes, "a peer's buffer");
    require(region.owner == owner, "the address of a buffer on GPU {} leads to GPU {}", owner, region.owner);
  }
  std::filesystem::remove(pathOfOffers(rank));
  return count;
}

}  // namespace cuda_double
