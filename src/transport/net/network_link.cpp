#include "transport/net/network_link.h"

#include "base/log.h"
#include "base/wire.h"

namespace tutti {

class NetworkLinks::Link final : public PeerLink {
 public:
  Link(NetworkLinks& owner, const Bank& bank, bool pooled, const LinkGroup& group, bool sends, ChannelSet channels,
       const LinkRoute& route, const std::string& peerName)
      : owner_(owner), bank_(bank), pooled_(pooled), group_(group), sends_(sends), channels_(channels) {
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
      writeInfo(fmt::format("Channel {:02}/{} : {} [{}] via NET/{}/{}{}{}", strand.channel, group_.connectionIndex(),
                            ends, sends_ ? "send" : "receive", owner_.network_->name(), strand.nic,
                            bank_.hostSlots ? "" : "/GDRDMA", pooled_ ? "/Shared" : ""));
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
  bool pooled_;
  LinkGroup group_;
  bool sends_;
  ChannelSet channels_;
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

std::unique_ptr<PeerLink> NetworkLinks::makeLink(const LinkGroup& group, bool sends, ChannelSet channels,
                                                 const LinkRoute& route, const std::string& peerName) {
  const bool reachesGpu =
      std::ranges::all_of(route.nics, [&](int nic) { return network_->reachesGpuMemory(ownNics_.at(nic), sends); });
  if (reachesGpu && !route.allowsGpuDirect) {
    logInfo(Subsystem::init,
            "Data is staged in host memory, because the NIC is farther from the GPU than NCCL_NET_GDR_LEVEL allows");
  }
  const bool isOnGpu = reachesGpu && route.allowsGpuDirect;
  const bool pooled = pools_ && group.isPoolable;
  const Bank*& pool = poolBanks_[{group.id, route.pool, sends, isOnGpu}];
  if (pooled && pool == nullptr) pool = &addBank(channels.size(), group, sends, true, isOnGpu);
  const Bank& bank = pooled ? *pool : addBank(channels.size(), group, sends, false, isOnGpu);
  return std::make_unique<Link>(*this, bank, pooled, group, sends, channels, route, peerName);
}

const NetworkLinks::Bank& NetworkLinks::addBank(int channels, const LinkGroup& group, bool sends, bool pooled,
                                                bool isOnGpu) {
  const LinkFormat& format = group.format;
  const size_t fifoBytes = format.fifoBytes();
  const size_t bytes = roundUp(channels * fifoBytes, kSlots * kSlotUnit);  // Whole pages, for the NIC.
  Bank& bank = banks_.emplace_back();
  if (!isOnGpu) {
    bank.hostSlots = allocateHostMemory(bytes);
    supply_.placement.prefer(bank.hostSlots.get(), bytes);
  }
  bank.slots = bank.hostSlots ? supply_.device.pin(bank.hostSlots, bytes) : supply_.device.allocate(bytes);
  bank.slotsForNetwork = {(bank.hostSlots ? bank.hostSlots : bank.slots).get(), bytes};
  if (isOnGpu || supply_.device.info().backend == Backend::host)
    supply_.keptBytes += roundUp(bytes, supply_.device.pageBytes());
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
  return bank;
}

}  // namespace tutti
