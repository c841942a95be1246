// What the ranks tell each other at init, and what they all conclude from it.
#pragma once

#include <algorithm>
#include <vector>

#include "bootstrap/control_plane.h"
#include "transport/peer_info.h"

namespace tutti {

// The minimum beats the maximum.
struct ChannelBounds {
  int least = 1;
  int most = 64;

  int applyTo(int usual) const { return std::max(std::min(usual, most), least); }
};

// What this rank tells the others about itself at init.
Bytes encodePeerInfo(const Device& device, ChannelBounds channelBounds, const Settings& settings);

// Every rank reads the same cards, so every rank has the same roster.
struct PeerTable {
  std::vector<PeerInfo> peers;
  std::vector<std::vector<int>> nodes;  // The ranks of each.
  ChannelBounds channelBounds;          // The lowest that any rank asks for.

  PeerTable() = default;
  // Throws if the ranks differ in something that they must share.
  explicit PeerTable(const ControlPlane& plane);

  // False only if P2P or SHM will join every pair, whatever the topology says.
  bool mayNeedNetwork() const;
  // A kernel waits for its peers' kernels, so those that share a GPU must all be resident together.
  int channelsThatFit() const;
};

}  // namespace tutti
