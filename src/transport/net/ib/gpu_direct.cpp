#include "transport/net/ib/gpu_direct.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "transport/net/network.h"

namespace tutti::ib {
namespace {

constexpr int kAmpere = 8;
constexpr size_t kTrialBytes = 64 * kKiB;

// NCCL_NET_GDR_LEVEL=LOC, or 0, allows no path at all. For the other levels, each link's route says whether its NIC is
// near enough to the GPU.
bool isWithinLevel(const std::string& level) { return !equalsIgnoringCase(level, "LOC") && parseInteger(level) != 0; }

// The setting that rules GPUDirect RDMA out, if one does.
std::string findForbiddingSetting(const Settings& settings) {
  if (!settings.enabled("NCCL_IB_CUDA_SUPPORT")) return "NCCL_IB_CUDA_SUPPORT=0";
  const std::string level = settings.text("NCCL_NET_GDR_LEVEL");
  return isWithinLevel(level) ? "" : "NCCL_NET_GDR_LEVEL=" + level;
}

}  // namespace

GpuDirect::GpuDirect(const Device& device, const std::optional<Gpu>& gpu, const std::vector<Nic>& nics,
                     const Settings& settings, const Options& options)
    : access_(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ),
      flushes_(settings.enabled("NCCL_NET_FORCE_FLUSH") || (gpu && !gpu->ordersWrites)) {
  // Relaxed ordering lets writes to the slots overtake one another on PCIe. That is safe, because the receiver acts
  // only on a completion, and a completion does not overtake earlier writes.
  if (options.relaxesOrdering) access_ |= IBV_ACCESS_RELAXED_ORDERING;
  if (!gpu) return;
  if (const std::string setting = findForbiddingSetting(settings); !setting.empty()) {
    logIb("GPUDirect RDMA is off, so data is staged in host memory: {} forbids it.", setting);
    return;
  }
  if (settings.enabled("NCCL_DMABUF_ENABLE")) exportDmaBuf_ = gpu->exportDmaBuf;

  // Support depends on the GPU, its driver, the kernel and the HCA together, so the only sure test is to register some
  // memory.
  const char* means = nullptr;
  std::map<std::string, std::string> refusals;  // By HCA.
  const Memory trial = device.allocate(kTrialBytes);
  for (const Nic& nic : nics) {
    try {
      means = registerGpuMemory(*nic.hca, {trial.get(), kTrialBytes}).means;
      able_.insert(nic.hca.get());
    } catch (const Error& error) {
      refusals[nic.hca->name()] = error.what();
    }
  }
  if (able_.empty()) {
    logIb("GPUDirect RDMA is off, so data is staged in host memory. {}", refusals.begin()->second);
    return;
  }
  for (const auto& [name, why] : refusals) {
    const std::string text = fmt::format("NET/IB : Links that use {} are staged in host memory. {}", name, why);
    if (isFirstMention(text)) logWarning(text);
  }
  const std::optional<int64_t> reads = settings.integer("NCCL_NET_GDR_READ");
  sends_ = wantsGpuDirectSends(settings, gpu->generation);
  logIb("GPUDirect RDMA is on, by {}, with {} flush after a receive.", means, flushes_ ? "a" : "no");
  if (sends_) return;
  logIb("Data to send is staged in host memory: {}.",
        reads ? "NCCL_NET_GDR_READ=0 asks for that" : "before Ampere that is faster. NCCL_NET_GDR_READ=1 overrides it");
}

std::shared_ptr<ibv_mr> GpuDirect::registerSlots(Hca& hca, std::span<std::byte> slots, bool onGpu) const {
  return hca.shareRegistration(
      slots, [&] { return onGpu ? registerGpuMemory(hca, slots).region : hca.registerMemory(slots, access_); });
}

GpuDirect::Registration GpuDirect::registerGpuMemory(const Hca& hca, std::span<std::byte> memory) const {
  std::string dmaBufFailure = "NCCL_DMABUF_ENABLE=0 forbids it.";
  try {
    if (exportDmaBuf_) return {hca.registerDmaBuf(memory, access_, exportDmaBuf_), "DMA-BUF"};
  } catch (const Error& error) {
    dmaBufFailure = error.what();
  }
  try {
    return {hca.registerMemory(memory, access_), "nvidia-peermem"};
  } catch (const Error& error) {
    throw Error(ncclSystemError, fmt::format("GPU memory cannot be registered. By DMA-BUF: {} By nvidia-peermem: {} "
                                             "Use NVIDIA's open kernel modules, or run `modprobe nvidia-peermem`.",
                                             dmaBufFailure, error.what()));
  }
}

}  // namespace tutti::ib

bool tutti::allowsGpuDirect(const Settings& settings) { return ib::findForbiddingSetting(settings).empty(); }

bool tutti::wantsGpuDirectSends(const Settings& settings, int gpuGeneration) {
  const std::optional<int64_t> reads = settings.integer("NCCL_NET_GDR_READ");
  return allowsGpuDirect(settings) && (reads ? *reads != 0 : gpuGeneration >= ib::kAmpere);
}
