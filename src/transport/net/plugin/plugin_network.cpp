#include "transport/net/plugin/plugin_network.h"

#include <utility>

#include "base/log.h"
#include "bootstrap/control_plane.h"
#include "transport/net/ib/gpu_direct.h"
#include "transport/net/plugin/plugin_connection.h"

namespace tutti {
namespace {

class PluginNetwork final : public Network {
 public:
  PluginNetwork(const NetPluginProbe& library, uint64_t communicator, std::optional<int> trafficClass,
                const Device& device, const Settings& settings)
      : access_{device, {library, communicator, trafficClass}, TimeLimits(settings).warning},
        name_(library.name()),
        devices_(library.devices),
        usesDmaBuf_(settings.enabled("NCCL_DMABUF_ENABLE")),
        forcesFlush_(settings.enabled("NCCL_NET_FORCE_FLUSH")) {
    if constexpr (TUTTI_WITH_CUDA) {
      if (device.info().backend == Backend::cuda && allowsGpuDirect(settings))
        gpu_ = ib::describeGpu(device.info().ordinal);
    }
    sendsFromGpu_ = gpu_ && wantsGpuDirectSends(settings, gpu_->generation);
    std::string list;
    for (size_t nic = 0; nic < devices_.size(); ++nic) list += fmt::format(" [{}]{}", nic, devices_[nic].name);
    logInfo(Subsystem::init, "NET/Plugin: Loaded {}, with{}", library.describe(), list);
  }

  const char* name() const override { return name_.c_str(); }
  // Plugins exist for fast fabrics, so the planner takes each for one.
  bool isRdma() const override { return true; }
  int nicCount() const override { return static_cast<int>(devices_.size()); }
  std::string nicName(int nic) const override { return devices_.at(nic).name; }
  std::optional<NicFacts> describeNic(int nic) const override { return devices_.at(nic).facts; }
  bool reachesGpuMemory(int nic, bool sends) const override {
    return gpu_ && (devices_.at(nic).memoryKinds & NCCL_PTR_CUDA) != 0 && (!sends || sendsFromGpu_);
  }
  // Nothing can cancel a plugin's request, and some refuse to close a connection that has one.
  bool takesReceivesInAdvance() const override { return false; }

  std::unique_ptr<Connection> open(const ConnectionRequest& request) override {
    const PluginDevice& nic = devices_.at(request.nic);
    PluginSlots slots;
    if (request.slotsAreOnGpu) {
      if (usesDmaBuf_ && (nic.memoryKinds & NCCL_PTR_DMABUF) != 0) slots.exportDmaBuf = gpu_->exportDmaBuf;
      slots.needFlush = !request.sends && (forcesFlush_ || nic.forcesFlush || !gpu_->ordersWrites);
    }
    return openPluginConnection(access_, request, std::move(slots));
  }

  // On a GPU only the proxy's thread calls this, first as it starts. A plugin expects the rank's device there.
  void checkEvents() override {
    if (!std::exchange(hasAdoptedThread_, true)) access_.device.adoptThread();
  }

 private:
  PluginAccess access_;
  std::string name_;
  std::vector<PluginDevice> devices_;
  std::optional<ib::Gpu> gpu_;  // Empty unless GPUDirect RDMA is allowed.
  bool usesDmaBuf_;
  bool forcesFlush_;
  bool sendsFromGpu_ = false;
  bool hasAdoptedThread_ = false;
};

}  // namespace

std::unique_ptr<Network> openPluginNetwork(const NetPluginProbe& library, uint64_t communicator,
                                           std::optional<int> trafficClass, const Device& device,
                                           const Settings& settings) {
  return std::make_unique<PluginNetwork>(library, communicator, trafficClass, device, settings);
}

}  // namespace tutti
