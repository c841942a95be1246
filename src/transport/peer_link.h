// The FIFOs to or from one peer, on all their channels and for all protocols, however they are carried.
#pragma once

#include <bit>
#include <compare>
#include <stop_token>
#include <string>
#include <vector>

#include "device/arena.h"
#include "device/placement.h"
#include "transport/link.h"
#include "transport/peer_info.h"

namespace tutti {

// Each kind has links of its own: rings and trees take different paths, and transfers are issued in no common order.
enum class Traffic : uint8_t { ring, tree, direct, sendRecv, exchange, custom };

struct LinkKey {
  Traffic traffic;
  int peer;
  bool sends;

  auto operator<=>(const LinkKey&) const = default;

  bool isPairwise() const { return traffic == Traffic::sendRecv || traffic == Traffic::exchange; }
  // NCCL's log numbers a link's purpose so.
  int connectionIndex() const { return isPairwise() ? 1 : 0; }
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
};

// What all the links of a rank are made from.
struct LinkSupply {
  const Device& device;
  Arena arena;
  LinkFormat format;
  LinkFormat allPairsFormat;
  Placement placement;

  const LinkFormat& formatOf(Traffic traffic) const { return traffic == Traffic::direct ? allPairsFormat : format; }
};

class PeerLink {
 public:
  virtual ~PeerLink() = default;

  // Each end gives its ticket to the other's open(). confirm() comes once the other has done that.
  virtual std::string connectInfo() const = 0;
  virtual void open(const std::string& peerConnectInfo, const std::stop_token& stop) = 0;
  virtual void confirm(const std::stop_token& stop) = 0;

  virtual LinkEnd end(int channel, Protocol protocol) const = 0;

  // NCCL's "via" lines. `ends` is "0[0] -> 1[1]".
  virtual void log(const std::string& ends) const = 0;
};

}  // namespace tutti
