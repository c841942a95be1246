#include "transport/net/ib/ib_network.h"

#include <algorithm>

#include "base/process.h"
#include "bootstrap/interface.h"
#include "transport/net/ib/discovery.h"
#include "transport/net/ib/ib_connection.h"

namespace tutti::ib {
namespace {

class IbNetwork final : public Network {
 public:
  IbNetwork(std::vector<Nic> nics, Options options, GpuDirect gpuDirect)
      : nics_(std::move(nics)), options_(std::move(options)), gpuDirect_(std::move(gpuDirect)) {}

  const char* name() const override { return "IB"; }
  bool isRdma() const override { return true; }
  bool registersAtOpen() const override { return true; }
  std::string nicName(int nic) const override { return nics_.at(nic).name(); }
  int nicCount() const override { return static_cast<int>(nics_.size()); }
  bool reachesGpuMemory(int nic, bool sends) const override { return gpuDirect_.reaches(*nics_.at(nic).hca, sends); }

  std::unique_ptr<Connection> open(const ConnectionRequest& request) override {
    const Nic nic = refreshed(nics_.at(request.nic), options_);
    return openConnection(nic, options_, request,
                          gpuDirect_.registerSlots(*nic.hca, request.slots, request.slotsAreOnGpu),
                          gpuDirect_.flushes());
  }

  // A fatal event fails its connections when they are next polled. A port that goes down may come back before the
  // retries run out, and if it does not, a failed completion reports the error.
  void checkEvents() override {
    for (const Nic& nic : nics_) {
      for (const ibv_async_event& event : nic.hca->takeEvents()) report(*nic.hca, event);
    }
  }

 private:
  void report(const Hca& hca, const ibv_async_event& event) const {
    const char* what = verbs().eventText(event.event_type);
    switch (event.event_type) {
      case IBV_EVENT_PORT_ERR:
        if (!uses(hca, event.element.port_num)) return;
        return logWarning(
            fmt::format("NET/IB : {}:{} on {} went down. Its connections fail unless it is back before "
                        "their retries run out. Check its cable and its switch.",
                        hca.name(), event.element.port_num, shortHostName()));
      case IBV_EVENT_PORT_ACTIVE: return logIb("{}:{} is active again.", hca.name(), event.element.port_num);
      case IBV_EVENT_DEVICE_FATAL:
      case IBV_EVENT_CQ_ERR:
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
        return logWarning(fmt::format("NET/IB : {} on {} reports an error: {}. See the kernel's log.", hca.name(),
                                      shortHostName(), what));
      default: return logInfo(Subsystem::net, "NET/IB : {} reports an event: {}.", hca.name(), what);
    }
  }

  bool uses(const Hca& hca, int port) const {
    return std::ranges::any_of(nics_, [&](const Nic& nic) { return nic.hca.get() == &hca && nic.port == port; });
  }

  std::vector<Nic> nics_;
  Options options_;
  GpuDirect gpuDirect_;
};

void logNics(const std::vector<Nic>& nics, const Options& options, const Settings& settings) {
  std::string list;
  for (size_t index = 0; index < nics.size(); ++index) {
    const Nic& nic = nics[index];
    list += fmt::format(" [{}]{}/{}", index, nic.name(), nic.isRoce() ? "RoCE" : "IB");
    logInfo(Subsystem::net, "NET/IB : {} has LID {}, GID {} at index {}, and MTU {}.", nic.name(), nic.attributes.lid,
            textOf(nic.gid.gid), nic.gid.gid_index, 128 << nic.attributes.active_mtu);
  }
  const Interface outOfBand = chooseInterface(listInterfaces(), InterfaceOptions::from(settings));
  logIb("Using{} {}; OOB {}:{}", list, options.relaxesOrdering ? "[RO]" : "", outOfBand.name, outOfBand.address.text());
}

}  // namespace

std::unique_ptr<Network> openNetwork(const Device& device, const std::optional<Gpu>& gpu, const Settings& settings,
                                     std::optional<int> trafficClass) {
  std::vector<Nic> nics = findNics(settings.text("NCCL_IB_HCA"));
  if (nics.empty()) {
    logIb("No device found.");
    return nullptr;
  }
  Options options = Options::from(settings, trafficClass);
  nics = configureAll(nics, options, settings.text("NCCL_IB_HCA"));
  for (const std::string& correction : options.corrections) {
    if (isFirstMention(correction)) logWarning("NET/IB : " + correction);
  }
  logNics(nics, options, settings);
  GpuDirect gpuDirect(device, gpu, nics, settings, options);
  return std::make_unique<IbNetwork>(std::move(nics), std::move(options), std::move(gpuDirect));
}

}  // namespace tutti::ib

namespace tutti {

std::unique_ptr<Network> openIbNetwork(const Device& device, const Settings& settings,
                                       std::optional<int> trafficClass) {
  std::optional<ib::Gpu> gpu;
#if TUTTI_WITH_CUDA
  if (device.info().backend == Backend::cuda) gpu = ib::describeGpu(device.info().ordinal);
#endif
  return ib::openNetwork(device, gpu, settings, trafficClass);
}

}  // namespace tutti
