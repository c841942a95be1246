// The FIFOs to or from one peer, on all their channels and for all protocols, however they are carried.
#pragma once

#include <atomic>
#include <bit>
#include <compare>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/enum_set.h"
#include "device/arena.h"
#include "device/placement.h"
#include "transport/link.h"
#include "transport/peer_info.h"

namespace tutti {

// A rank may have several links to one peer, each for another purpose. The links of one purpose are a *group*, of which
// a transport knows only this.
struct LinkGroup {
  int id;
  LinkFormat format;
  EnumSet<Protocol> protocols;
  bool isForTransfers = false;
  // The links whose routes name one pool are used one at a time in each direction, so they may share their slots.
  bool isPoolable = false;

  // NCCL's log numbers a link's purpose so.
  int connectionIndex() const { return isForTransfers ? 1 : 0; }
};

struct LinkKey {
  int group;
  int peer;
  bool sends;

  auto operator<=>(const LinkKey&) const = default;
};

// The channels on which a link exists.
struct ChannelSet {
  uint64_t bits = 0;

  static ChannelSet range(int first, int count) { return {~uint64_t{0} >> (64 - count) << first}; }

  int first() const { return std::countr_zero(bits); }
  int size() const { return std::popcount(bits); }
  int indexOf(int channel) const { return std::popcount(bits & ((uint64_t{1} << channel) - 1)); }
  std::vector<int> list() const {
    std::vector<int> channels;
    for (uint64_t left = bits; left != 0; left &= left - 1) channels.push_back(std::countr_zero(left));
    return channels;
  }
};

// How one end of a link is carried.
struct LinkRoute {
  Transport transport;
  std::vector<int> nics;  // For each channel, if that is by a network.
  bool allowsGpuDirect = false;
  int pool = 0;  // See LinkGroup.
  // PXN, for a sender: the rank whose GPU should hold the slots, and the NICs that then take the place of `nics`.
  std::optional<int> relay;
  std::vector<int> nicsOfRelay;
};

// Bytes of a rank's device: those that a suspension gives back, and the rest.
struct MemoryUse {
  size_t releasable;
  size_t kept;
};

// What all the links of a rank are made from.
struct LinkSupply {
  const Device& device;
  Arena arena;
  Placement placement;
  // The MemoryUse of the links, apart from the arena.
  std::atomic<size_t> releasableBytes = 0;
  std::atomic<size_t> keptBytes = 0;
};

class PeerLink {
 public:
  virtual ~PeerLink() = default;

  // Each end passes its connect info to the other's open(). confirm() is called once the other end has opened too.
  virtual std::string connectInfo() const = 0;
  virtual void open(const std::string& peerConnectInfo, const std::stop_token& stop) = 0;
  virtual void confirm(const std::stop_token& stop) = 0;

  virtual LinkEnd end(int channel, Protocol protocol) const = 0;

  // As Connection::windDown(). Mapped memory stays with the receiver, so there nothing is ever on its way.
  virtual bool windDown() { return true; }

  // A link that is idle at both ends may give its memory back. Each end passes its listFifosToKeep() to the other's
  // suspend(). To resume, each passes its restore() to the other's reopen(), and then calls confirmResumed() once that
  // has returned. A link whose memory is registered with a network keeps it.
  virtual std::string listFifosToKeep() const { return {}; }
  virtual void suspend(const std::string& /*fifosToKeep*/) {}
  virtual std::string restore() { return {}; }
  virtual void reopen(const std::string& /*peerConnectInfo*/, const std::stop_token& /*stop*/) {}
  virtual void confirmResumed() {}

  // NCCL's "via" lines. `ends` is "0[0] -> 1[1]".
  virtual void log(const std::string& ends) const = 0;
};

}  // namespace tutti
