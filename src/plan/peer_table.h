// The *peer info* that the ranks exchange at init, and the table that each rank builds from all of it.
#pragma once

#include <algorithm>
#include <set>
#include <vector>

#include "bootstrap/control_plane.h"
#include "transport/peer_info.h"

namespace tutti {

// Limits on the number of channels. Where they conflict, the minimum wins.
struct ChannelBounds {
  int least = 1;
  int most = 64;
  // For transfers: limits on their blocks, and the channels to a peer over the network, or 0 to go by the NIC.
  int leastForTransfers = 1;
  int mostForTransfers = 64;
  int perNetworkPeer = 0;

  int applyTo(int usual) const { return std::max(std::min(usual, most), least); }
};

// What this rank tells the others about itself at init.
Bytes encodePeerInfo(const Device& device, ChannelBounds channelBounds, const Settings& settings);

inline constexpr const char* kHowToPassVariables =
    "Open MPI passes a variable to other hosts only if it is named, as in mpirun -x NAME.";

// An error that says which ranks have which value of these settings.
Error disagreementOn(const std::set<std::string>& names, const ControlPlane& plane);

// Every rank reads the same peer info, so every rank builds the same table and takes the same decisions from it.
struct PeerTable {
  std::vector<PeerInfo> peers;
  std::vector<std::vector<int>> nodes;    // The ranks of each node.
  ChannelBounds channelBounds;            // The lowest that any rank asks for.
  std::set<std::string> unequalSettings;  // Those of the whole job that are not spelt alike. See agreement.h.

  PeerTable() = default;
  // Throws if the ranks differ in their version or back end.
  explicit PeerTable(const ControlPlane& plane);

  const std::vector<int>& nodeWith(int rank) const;

  // False only if P2P or SHM will join every pair, whatever the topology says.
  bool mayNeedNetwork() const;
  bool hasRanksInOneProcess() const;
  // The most channels that each rank can have. A kernel waits for its peers' kernels, so the thread blocks of all ranks
  // that share a GPU must be resident on it at the same time.
  int channelsThatFit() const;
};

}  // namespace tutti
