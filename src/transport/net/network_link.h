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

 private:
  class Link;

  const Bank& addBank(int channels, const LinkGroup& group, bool sends, bool pooled, bool isOnGpu);

  LinkSupply& supply_;
  bool pools_;
  std::deque<Bank> banks_;
  // By link group and pool, whether they send, and whether they are on the GPU.
  std::map<std::tuple<int, int, bool, bool>, const Bank*> poolBanks_;
  std::unique_ptr<Network> network_;  // After the banks, so that it lets go of their memory before they do.
  std::vector<int> ownNics_;          // For each NIC of the node, its index in the network.
  Proxy proxy_;
};

}  // namespace tutti
