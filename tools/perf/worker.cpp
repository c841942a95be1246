#include "perf/worker.h"

#include <unistd.h>

namespace tutti::perf {
namespace {

size_t bufferBytesFor(const Options& options) {
  const size_t bytes = options.usedBytes() + options.unalignedElements * sizeof(uint64_t);
  // The size is rounded up to whole pages, as windows require. It is at least one page, so that -e 0 still has buffers.
  constexpr size_t kPage = NCCL_WIN_REQUIRED_ALIGNMENT;
  return std::max(kPage, (bytes + kPage - 1) / kPage * kPage);
}

}  // namespace

Worker::Worker(Team& team, const Options& options, const Placement& placement, const Library& allocator)
    : team_(team), options_(options), bufferBytes_(bufferBytesFor(options)) {
  for (int i = 0; i < options.shape.ranksPerThread; ++i) {
    const int number = team.index() * options.shape.ranksPerThread + i;
    ranks_.push_back({number, options.split.rankInGroup(number), placement.makeDevice(number)});
    requireMemory(ranks_.back(), placement);
    if (!options.usesNullStream) continue;
    if (placement.sharesGpus() && options.shape.threads > 1)
      fail(Exit::unsupported,
           "threads that share a GPU would wait for each other on its one null stream. Use -g, or -y 0.");
    ranks_.back().device->useNullStream();
  }
  // Every worker must have measured the free memory before any worker allocates.
  team.barrier();
  for (Rank& rank : ranks_) {
    rank.send = allocate(*rank.device, allocator);
    rank.recv = allocate(*rank.device, allocator);
  }
}

void Worker::requireMemory(const Rank& rank, const Placement& placement) const {
  const int buffers = 2 * placement.ranksOnDeviceOf(rank.number);
  const size_t free = rank.device->freeBytes();
  if (bufferBytes_ <= free / buffers) return;
  const auto gibibytes = [](size_t bytes) { return static_cast<double>(bytes) / (1 << 30); };
  fail(Exit::badSizes,
       "the sweep is too large for memory: {} buffers of {:.2f} GiB (two a rank) need {:.2f} GiB, and {} has "
       "{:.2f} GiB available. Lower -e.",
       buffers, gibibytes(bufferBytes_), buffers * gibibytes(bufferBytes_),
       placement.backend() == Backend::host ? "the host" : fmt::format("GPU {}", rank.device->info().number),
       gibibytes(free));
}

std::byte* Worker::allocate(Device& device, const Library& allocator) {
  void* memory = nullptr;
  device.select();
  allocator.call(allocator.memAlloc, &memory, bufferBytes_);
  buffers_.add([&device, &allocator, memory] {
    device.select();
    allocator.call(allocator.memFree, memory);
  });
  // Writing the buffer now keeps page faults out of the timings.
  device.poison(memory, bufferBytes_);
  return static_cast<std::byte*>(memory);
}

std::vector<RankInfo> Worker::describeAllRanks() const {
  std::vector<RankInfo> all(options_.shape.ranks());
  for (size_t i = 0; i < ranks_.size(); ++i) {
    RankInfo mine{
        .pid = getpid(), .group = options_.split.colorOf(ranks_[i].number), .device = ranks_[i].device->info()};
    gethostname(mine.host.data(), mine.host.size() - 1);
    const std::vector<RankInfo> ofWorkers = team_.allGather(mine);
    for (size_t worker = 0; worker < ofWorkers.size(); ++worker) all[worker * ranks_.size() + i] = ofWorkers[worker];
  }
  return all;
}

}  // namespace tutti::perf
