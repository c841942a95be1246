#include "device/cuda_release.h"

#include <set>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "base/log.h"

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

struct KernelSources {
  std::mutex mutex;
  std::set<KernelSource*> all;
  // The `finished` events of sources that were destroyed while their kernels were still running.
  std::vector<CudaEvent> orphans;
};

std::vector<Release> takeReleases() {
  auto& queue = processWide<ReleaseQueue>();
  const std::scoped_lock lock(queue.mutex);
  return std::exchange(queue.releases, {});
}

// The query runs in relaxed capture mode, so that it is legal while the application is capturing a graph.
bool isPending(const CudaEvent& event) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const bool pending = cudaEventQuery(event.get()) == cudaErrorNotReady;
  cudaThreadExchangeStreamCaptureMode(&mode);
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

void releaseIfIdle() noexcept {
  auto& sources = processWide<KernelSources>();
  const std::scoped_lock lock(sources.mutex);
  std::erase_if(sources.orphans, std::not_fn(isPending));
  if (!sources.orphans.empty()) return;
  // Holding every source's lock keeps a kernel from starting between the check and the frees.
  std::vector<std::unique_lock<std::mutex>> held;
  for (KernelSource* source : sources.all) {
    if (!held.emplace_back(source->mutex_, std::try_to_lock) || source->holdsReleases_ || !source->isIdle()) return;
  }
  for (const Release& release : takeReleases()) {
    try {
      const SetupScope scope(release.device);
      release.run();
    } catch (const Error& error) {
      logInfo(Subsystem::alloc, "Memory was left to the driver to free. {}", error.what());
    }
  }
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
  if (!isIdle()) sources.orphans.push_back(std::move(finished_));
}

bool KernelSource::isIdle() const { return !isPending(finished_); }

}  // namespace tutti
