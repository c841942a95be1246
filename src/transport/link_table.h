// A rank's links, each made when it is first needed.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "bootstrap/control_plane.h"
#include "transport/net/network_link.h"
#include "transport/peer_info.h"

namespace tutti {

// Making links takes four phases: offer, accept, acknowledge, confirm. Each waits only for earlier ones, so one
// thread can serve several ranks by taking them all through each phase in turn.
class LinkTable {
 public:
  struct Setup {
    const Device& device;
    ControlPlane& plane;
    const Settings& settings;
    const std::vector<PeerInfo>& peers;
    std::function<LinkRoute(const LinkKey&, ChannelSet)> route;
    const std::vector<std::string>& nodeNics;  // The names of the NICs that a route gives by index.
    Placement placement;
    std::stop_token stop;
  };

  // `network` is null if no two ranks need one.
  LinkTable(const Setup& setup, std::unique_ptr<Network> network);

  Proxy* proxy() { return network_ ? &network_->proxy() : nullptr; }
  bool usesGpuDirect() const { return network_ && network_->usesGpuDirect(); }

  // Notes that a link is needed, unless it exists.
  void request(const LinkGroup& group, int peer, bool sends, ChannelSet channels);
  // Makes this end of each requested link, and tells the peer.
  void offer();
  // Maps the peers' memory, or connects to them. After it, end() answers for the offered links.
  void accept();
  // Tells the peers that we have.
  void acknowledge();
  // Waits until they have too. From then on, either end may finish and leave without the other.
  void confirm();

  // After the last call: waits until all that was sent has reached its receiver's machine, however late the receiver
  // is. Throws if one has gone, at TUTTI_TIMEOUT, and at the stop.
  void awaitDelivery();

  // Every rank calls these, once all have finished their work. Each waits for the rank's peers.
  void suspend();
  void resume();
  // Any thread may ask.
  MemoryUse memoryUse() const { return {supply_.releasableBytes, supply_.keptBytes + supply_.arena.bytes()}; }

  LinkEnd end(const LinkKey& key, int channel, Protocol protocol) const {
    LinkEnd end = links_.at(key)->end(channel, protocol);
    end.peer = key.peer;
    return end;
  }

 private:
  struct Request {
    LinkGroup group;
    LinkKey key;
    ChannelSet channels;
  };

  std::unique_ptr<PeerLink> makeLink(const LinkGroup& group, const LinkKey& key, ChannelSet channels);
  std::string nameEnds(const LinkKey& key) const;
  // Sends what `tell` gives to the other end of each link, and then passes what that end has sent to `hear`.
  template <class Tell, class Hear>
  void exchange(Tell tell, Hear hear);

  ControlPlane& plane_;
  const std::vector<PeerInfo>& peers_;
  std::function<LinkRoute(const LinkKey&, ChannelSet)> route_;
  WaitLimit limit_;
  LinkSupply supply_;
  std::optional<NetworkLinks> network_;
  std::map<LinkKey, std::unique_ptr<PeerLink>> links_;
  std::vector<Request> requests_;
  std::vector<LinkKey> unconfirmed_;
};

}  // namespace tutti
