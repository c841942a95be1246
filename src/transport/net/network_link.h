// Links that cross a network: their FIFOs, their connections, and the proxy between the two.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "transport/net/proxy.h"
#include "transport/peer_link.h"

namespace tutti {

// One rank's use of one network. It must outlive the links that it makes.
class NetworkLinks {
 public:
  // The FIFOs of one direction, one a channel.
  struct Bank {
    Memory hostSlots;  // Null if the slots are in GPU memory.
    Memory slots;      // As the executor sees them.
    Memory counters;   // Likewise.
    std::span<std::byte> slotsForNetwork;
    uint64_t* positions;
    std::vector<ProxiedFifo*> fifos;
  };

  // A route gives its NICs as indexes into `nodeNics`, of which this rank may have only some.
  NetworkLinks(std::unique_ptr<Network> network, const std::vector<std::string>& nodeNics, LinkSupply& supply,
               bool pools);

  Proxy& proxy() { return proxy_; }
  bool usesGpuDirect() const {
    return std::ranges::any_of(banks_, [](const Bank& bank) { return !bank.hostSlots; });
  }

  std::unique_ptr<PeerLink> makeLink(const LinkGroup& group, bool sends, ChannelSet channels, const LinkRoute& route,
                                     const std::string& peerName);
  // A sending link whose slots are on the GPU of the route's relay. Null if this process cannot have them there.
  std::unique_ptr<PeerLink> makeRelayedLink(const LinkGroup& group, ChannelSet channels, LinkRoute route,
                                            const std::string& peerName, const DeviceInfo& relay);

 private:
  class Link;

  bool reachesGpu(const std::vector<int>& nics, bool sends) const;
  // `gpu` is where the slots lie, or null for host memory. The result is null if they cannot be there.
  const Bank* bankFor(int channels, const LinkGroup& group, bool sends, int pool, const DeviceInfo* gpu);
  const Bank* addBank(int channels, const LinkGroup& group, bool sends, const DeviceInfo* gpu);
  bool isPooled(const LinkGroup& group) const { return pools_ && group.isPoolable; }

  LinkSupply& supply_;
  bool pools_;
  std::deque<Bank> banks_;
  // By link group and pool, whether they send, and the GPU that they are on.
  std::map<std::tuple<int, int, bool, std::string>, const Bank*> poolBanks_;
  bool hasRelayFailed_ = false;
  std::unique_ptr<Network> network_;  // After the banks, so that it lets go of their memory before they do.
  std::vector<int> ownNics_;          // For each NIC of the node, its index in the network.
  Proxy proxy_;
};

}  // namespace tutti
