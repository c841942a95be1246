#include "transport/net/network_link.h"

#include "base/log.h"
#include "base/wire.h"

namespace tutti {

class NetworkLinks::Link final : public PeerLink {
 public:
  Link(NetworkLinks& owner, const Bank& bank, const LinkGroup& group, bool sends, ChannelSet channels,
       const LinkRoute& route, const std::string& peerName, const std::string& relayNote = "")
      : owner_(owner), bank_(bank), group_(group), sends_(sends), channels_(channels), relayNote_(relayNote) {
    for (const int channel : channels.list()) {
      const int nic = owner.ownNics_.at(route.nics[channels.indexOf(channel)]);
      auto connection = owner.network_->open({sends, nic, peerName, bank.slotsForNetwork, !bank.hostSlots});
      const int fifo = channels.indexOf(channel);
      const auto paused = owner.proxy_.pause();
      strands_.push_back({std::move(connection), channel, nic, fifo, bank.fifos[fifo]->reserveRoute()});
    }
  }

  std::string connectInfo() const override {
    std::vector<std::string> handles;
    handles.reserve(strands_.size());
    for (const Strand& strand : strands_) handles.push_back(strand.connection->handle());
    return wire::encode(handles);
  }

  void open(const std::string& peerConnectInfo, const std::stop_token& stop) override {
    const auto handles = wire::decode<std::vector<std::string>>(peerConnectInfo);
    wire::require(handles.size() == strands_.size(), "it has the wrong number of connections");
    for (size_t index = 0; index < strands_.size(); ++index) strands_[index].connection->connect(handles[index], stop);
  }

  void confirm(const std::stop_token& stop) override {
    for (const Strand& strand : strands_) {
      strand.connection->finish(stop);
      const auto paused = owner_.proxy_.pause();
      bank_.fifos[strand.fifo]->openRoute(strand.route, *strand.connection, strand.channel);
    }
  }

  LinkEnd end(int channel, Protocol /*protocol*/) const override {
    const Strand& strand = strands_[channels_.indexOf(channel)];
    ProxyCounters& counters = reinterpret_cast<ProxyCounters*>(bank_.counters.get())[strand.fifo];
    std::byte* const slots = bank_.slots.get() + group_.format.fifoBytes() * strand.fifo;
    return {slots,       &counters.fromProxy, &counters.fromExecutor, bank_.positions + strand.fifo, counters.requests,
            strand.route};
  }

  bool windDown() override {
    const auto paused = owner_.proxy_.pause();
    const auto isDone = [](const Strand& strand) { return strand.connection->windDown(); };
    return std::ranges::count_if(strands_, isDone) == std::ssize(strands_);
  }

  void log(const std::string& ends) const override {
    if (!logsInfo(Subsystem::init) && !logsInfo(Subsystem::net)) return;
    for (const Strand& strand : strands_) {
      writeInfo(fmt::format("Channel {:02}/{} : {} [{}] via NET/{}/{}{}{}{}", strand.channel, group_.connectionIndex(),
                            ends, sends_ ? "send" : "receive", owner_.network_->name(), strand.nic, relayNote_,
                            bank_.hostSlots ? "" : "/GDRDMA", owner_.isPooled(group_) ? "/Shared" : ""));
    }
  }

 private:
  // The link on one channel.
  struct Strand {
    std::unique_ptr<Connection> connection;
    int channel;
    int nic;
    int fifo;
    uint32_t route;
  };

  NetworkLinks& owner_;
  const Bank& bank_;
  LinkGroup group_;
  bool sends_;
  ChannelSet channels_;
  std::string relayNote_;  // For the log: the relay's rank in brackets.
  std::vector<Strand> strands_;
};

NetworkLinks::NetworkLinks(std::unique_ptr<Network> network, const std::vector<std::string>& nodeNics,
                           LinkSupply& supply, bool pools)
    : supply_(supply), pools_(pools), network_(std::move(network)), proxy_(*network_) {
  for (int index = 0; index < std::max<int>(1, std::ssize(nodeNics)); ++index) {
    // Ranks that stand in for a file's GPUs name its NICs, which this machine need not have.
    int& own = ownNics_.emplace_back(index % network_->nicCount());
    for (int nic = 0; nic < network_->nicCount() && !nodeNics.empty(); ++nic) {
      if (network_->nicName(nic) == nodeNics[index]) own = nic;
    }
  }
}

bool NetworkLinks::reachesGpu(const std::vector<int>& nics, bool sends) const {
  return std::ranges::all_of(nics, [&](int nic) { return network_->reachesGpuMemory(ownNics_.at(nic), sends); });
}

std::unique_ptr<PeerLink> NetworkLinks::makeLink(const LinkGroup& group, bool sends, ChannelSet channels,
                                                 const LinkRoute& route, const std::string& peerName) {
  const bool isReached = reachesGpu(route.nics, sends);
  if (isReached && !route.allowsGpuDirect) {
    logInfo(Subsystem::init,
            "Data is staged in host memory, because the NIC is farther from the GPU than NCCL_NET_GDR_LEVEL allows");
  }
  const DeviceInfo* const gpu = isReached && route.allowsGpuDirect ? &supply_.device.info() : nullptr;
  const Bank& bank = *bankFor(channels.size(), group, sends, route.pool, gpu);
  return std::make_unique<Link>(*this, bank, group, sends, channels, route, peerName);
}

// The kernel writes over NVLink into the relay's GPU, and this rank's own proxy sends from there. So the relay's rank
// has nothing to do, and need not be in the call.
std::unique_ptr<PeerLink> NetworkLinks::makeRelayedLink(const LinkGroup& group, ChannelSet channels, LinkRoute route,
                                                        const std::string& peerName, const DeviceInfo& relay) {
  route.nics = route.nicsOfRelay;
  if (hasRelayFailed_ || !network_->registersAtOpen() || !reachesGpu(route.nics, true)) return nullptr;
  try {
    const Bank* const bank = bankFor(channels.size(), group, true, route.pool, &relay);
    if (bank == nullptr) return nullptr;
    return std::make_unique<Link>(*this, *bank, group, true, channels, route, peerName,
                                  fmt::format("({})", route.relay.value_or(0)));
  } catch (const Error& error) {
    hasRelayFailed_ = true;
    logWarning(fmt::format("PXN is not used, so messages to other rails may be slower. {}", error.what()));
    return nullptr;
  }
}

const NetworkLinks::Bank* NetworkLinks::bankFor(int channels, const LinkGroup& group, bool sends, int pool,
                                                const DeviceInfo* gpu) {
  if (!isPooled(group)) return addBank(channels, group, sends, gpu);
  const Bank*& bank = poolBanks_[{group.id, pool, sends, gpu != nullptr ? "GPU " + gpu->uuid : ""}];
  if (bank == nullptr) bank = addBank(channels, group, sends, gpu);
  return bank;
}

const NetworkLinks::Bank* NetworkLinks::addBank(int channels, const LinkGroup& group, bool sends,
                                                const DeviceInfo* gpu) {
  const Device& device = supply_.device;
  const LinkFormat& format = group.format;
  const bool pooled = isPooled(group);
  const size_t fifoBytes = format.fifoBytes();
  const size_t bytes = roundUp(channels * fifoBytes, kSlots * kSlotUnit);  // Whole pages, for the NIC.
  Bank fresh{};
  if (gpu == nullptr) {
    fresh.hostSlots = allocateHostMemory(bytes);
    supply_.placement.prefer(fresh.hostSlots.get(), bytes);
    fresh.slots = device.pin(fresh.hostSlots, bytes);
  } else {
    fresh.slots = gpu->uuid == device.info().uuid ? device.allocate(bytes) : device.allocateOn(*gpu, bytes);
  }
  if (!fresh.slots) return nullptr;
  Bank& bank = banks_.emplace_back(std::move(fresh));
  bank.slotsForNetwork = {(bank.hostSlots ? bank.hostSlots : bank.slots).get(), bytes};
  if (gpu != nullptr || device.info().backend == Backend::host) supply_.keptBytes += roundUp(bytes, device.pageBytes());
  const Memory hostCounters = allocateHostMemory(channels * sizeof(ProxyCounters));
  bank.counters = supply_.device.pin(hostCounters, channels * sizeof(ProxyCounters));
  bank.positions = reinterpret_cast<uint64_t*>(supply_.arena.take(channels * sizeof(uint64_t)));
  for (int channel = 0; channel < channels; ++channel) {
    ProxyCounters& counters = reinterpret_cast<ProxyCounters*>(hostCounters.get())[channel];
    bank.fifos.push_back(&proxy_.add({counters, &bank.slotsForNetwork[channel * fifoBytes], format.slotStride(), sends,
                                      pooled || !network_->takesReceivesInAdvance()}));
  }
  logInfo(Subsystem::alloc, "Network slots for {}: {} bytes{}", sends ? "sending" : "receiving", bytes,
          pooled ? ", shared among peers" : "");
  return &bank;
}

}  // namespace tutti
