#include "device/cuda_release.h"

#include <set>
#include <utility>
#include <vector>

#include "base/fork.h"

namespace tutti {
namespace {

struct Release {
  int device;
  std::function<void()> run;
};

struct ReleaseQueue {
  std::mutex mutex;
  std::vector<Release> releases;
};

struct KeptMemory {
  std::mutex mutex;
  std::vector<std::pair<std::shared_ptr<std::byte>, std::function<bool()>>> all;
};

struct KernelSources {
  std::mutex mutex;
  std::set<KernelSource*> all;
  // The `finished` events of sources that were destroyed while their kernels were still running.
  std::vector<CudaEvent> orphans;
  // The devices of destroyed sources whose kernels no event tells of.
  std::set<int> toWaitFor;
};

void runReleases() {
  auto& queue = processWide<ReleaseQueue>();
  std::unique_lock lock(queue.mutex);
  const std::vector<Release> releases = std::exchange(queue.releases, {});
  lock.unlock();
  for (const Release& release : releases) cleanUpOn(release.device, release.run);
}

void dropKeptMemory() {
  auto& kept = processWide<KeptMemory>();
  const std::scoped_lock lock(kept.mutex);
  std::erase_if(kept.all, [](const auto& each) { return each.second(); });
}

bool isPending(const CudaEvent& event) {
  bool pending = false;
  cleanUpOn(event.get_deleter().device, [&] { pending = cudaEventQuery(event.get()) == cudaErrorNotReady; });
  return pending;
}

}  // namespace

std::shared_ptr<std::byte> releasedWhenIdle(int device, void* data, std::function<void()> release) {
  return {static_cast<std::byte*>(data), [device, release = std::move(release)](std::byte*) {
            auto& queue = processWide<ReleaseQueue>();
            const std::scoped_lock lock(queue.mutex);
            queue.releases.push_back({device, release});
          }};
}

void keepUntil(std::shared_ptr<std::byte> memory, std::function<bool()> mayDrop) {
  auto& kept = processWide<KeptMemory>();
  const std::scoped_lock lock(kept.mutex);
  kept.all.emplace_back(std::move(memory), std::move(mayDrop));
}

// cudaDeviceSynchronize would end any capture of a graph on the device. cudaFree waits in the same way, and does not.
void waitForDevice() {
  if (void* byte = nullptr; cudaMalloc(&byte, 1) == cudaSuccess) {
    cudaFree(byte);
  } else {
    cudaGetLastError();
    cudaDeviceSynchronize();
  }
}

bool releaseIfIdle(Urgency urgency) noexcept {
  auto& sources = processWide<KernelSources>();
  const std::scoped_lock lock(sources.mutex);
  std::erase_if(sources.orphans, std::not_fn(isPending));
  if (!sources.orphans.empty() || (urgency == Urgency::abort && !sources.toWaitFor.empty())) return false;
  // Holding every source's lock keeps a kernel from starting between the check and the frees.
  std::vector<std::unique_lock<std::mutex>> held;
  for (KernelSource* source : sources.all) {
    if (!held.emplace_back(source->mutex_, std::try_to_lock) || source->holdsReleases_ || !source->isIdle())
      return false;
    if (urgency == Urgency::background && source->hasUnrecordedKernels_) return false;
  }
  for (const int device : std::exchange(sources.toWaitFor, {})) cleanUpOn(device, waitForDevice);
  // In this order, because what is kept may be waiting for a peer that in turn waits for us to unmap its own.
  runReleases();
  dropKeptMemory();
  runReleases();
  return true;
}

KernelSource::KernelSource() : finished_(makeEvent()) {
  auto& sources = processWide<KernelSources>();
  const std::scoped_lock guard(sources.mutex);
  sources.all.insert(this);
}

KernelSource::~KernelSource() {
  auto& sources = processWide<KernelSources>();
  const std::scoped_lock guard(sources.mutex);
  sources.all.erase(this);
  if (hasUnrecordedKernels_) sources.toWaitFor.insert(finished_.get_deleter().device);
  if (!isIdle()) sources.orphans.push_back(std::move(finished_));
}

bool KernelSource::isIdle() const { return !isPending(finished_); }

}  // namespace tutti
