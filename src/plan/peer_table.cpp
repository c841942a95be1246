#include "plan/peer_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/rank_list.h"
#include "base/settings/names.h"
#include "base/wire.h"
#include "exec/work.h"

namespace tutti {

static auto wireFields(DeviceInfo& self) {
  return std::tie(self.backend, self.ordinal, self.uuid, self.busId, self.multiprocessors);
}

static auto wireFields(PeerInfo& self) {
  return std::tie(self.hostName, self.hostId, self.process, self.sandbox, self.device, self.p2pDisabled,
                  self.shmDisabled);
}

static auto wireFields(ChannelBounds& self) {
  return std::tie(self.least, self.most, self.leastForTransfers, self.mostForTransfers, self.perNetworkPeer);
}

namespace {

using SharedValues = std::map<std::string, std::string>;
using OwnValues = std::pair<PeerInfo, ChannelBounds>;

// The two parts are encoded apart. So the shared values of hundreds of ranks can be compared as bytes, and a rank of
// another version is named as such even if its own values have other fields.
struct EncodedPeerInfo {
  Bytes shared;  // SharedValues: what must have the same effect on all ranks.
  Bytes own;     // OwnValues.

  friend auto wireFields(EncodedPeerInfo& self) { return std::tie(self.shared, self.own); }
};

ChannelBounds lowerOf(const ChannelBounds& a, const ChannelBounds& b) {
  const auto [fewer, more] = std::minmax(a.perNetworkPeer, b.perNetworkPeer);
  return {.least = std::min(a.least, b.least),
          .most = std::min(a.most, b.most),
          .leastForTransfers = std::min(a.leastForTransfers, b.leastForTransfers),
          .mostForTransfers = std::min(a.mostForTransfers, b.mostForTransfers),
          .perNetworkPeer = fewer > 0 ? fewer : more};
}

EncodedPeerInfo peerInfoOf(const ControlPlane& plane, int rank) {
  return wire::decode<EncodedPeerInfo>(plane.peerInfo(rank));
}

std::string ranksHave(const std::vector<int>& ranks) {
  return nameRanks(ranks) + (ranks.size() == 1 ? " has" : " have");
}

// For each shared value that is not the same on all ranks, the ranks that have each spelling of it.
std::map<std::string, std::map<std::string, std::vector<int>>> findDifferences(const ControlPlane& plane) {
  std::map<std::string, std::map<std::string, std::vector<int>>> ranksByNameAndValue;
  for (int rank = 0; rank < plane.size(); ++rank) {
    for (const auto& [name, value] : wire::decode<SharedValues>(peerInfoOf(plane, rank).shared))
      ranksByNameAndValue[name][value.empty() ? "no value" : value].push_back(plane.numberOf(rank));
  }
  std::erase_if(ranksByNameAndValue, [](const auto& each) { return each.second.size() == 1; });
  return ranksByNameAndValue;
}

// Throws if the ranks differ in more than their settings.
std::set<std::string> findUnequalSettings(const ControlPlane& plane) {
  std::set<std::string> names;
  for (const auto& [name, ranksByValue] : findDifferences(plane)) names.insert(name);
  if (names.empty()) throw Error(ncclInvalidUsage, "The ranks know different settings. Give them one build of Tutti.");
  if (!std::ranges::all_of(names, [](const std::string& name) { return rowNamed(name).has_value(); }))
    throw disagreementOn(names, plane);
  return names;
}

}  // namespace

Error disagreementOn(const std::set<std::string>& names, const ControlPlane& plane) {
  std::vector<std::string> sentences;
  for (const auto& [name, ranksByValue] : findDifferences(plane)) {
    if (!names.contains(name)) continue;
    std::vector<std::string> groups;
    for (const auto& [value, ranks] : ranksByValue) groups.push_back(fmt::format("{} {}", ranksHave(ranks), value));
    sentences.push_back(fmt::format("All ranks must have the same {}, but {}.", name, fmt::join(groups, " and ")));
  }
  if (std::ranges::any_of(names, hasOurPrefix)) sentences.emplace_back(kHowToPassVariables);
  return {ncclInvalidUsage, fmt::to_string(fmt::join(sentences, " "))};
}

Bytes encodePeerInfo(const Device& device, ChannelBounds channelBounds, const Settings& settings) {
  const Backend backend = device.info().backend;
  SharedValues shared = settings.jobValues();
  shared["version of Tutti"] = TUTTI_VERSION;
  shared["back end (TUTTI_BACKEND)"] = nameOf(backend);
  const OwnValues own{PeerInfo::here(device, settings), channelBounds};
  return wire::encode(EncodedPeerInfo{.shared = wire::encode(shared), .own = wire::encode(own)});
}

PeerTable::PeerTable(const ControlPlane& plane) {
  const Bytes shared = peerInfoOf(plane, 0).shared;
  std::map<std::string, size_t> nodeOfHost;
  for (int rank = 0; rank < plane.size(); ++rank) {
    const EncodedPeerInfo encoded = peerInfoOf(plane, rank);
    if (encoded.shared != shared && unequalSettings.empty()) unequalSettings = findUnequalSettings(plane);
    auto [peer, bounds] = wire::decode<OwnValues>(encoded.own);
    wire::require(peer.device.backend == Backend::host || peer.device.backend == Backend::cuda,
                  "it names an unknown back end");
    peers.push_back(std::move(peer));
    channelBounds = rank == 0 ? bounds : lowerOf(channelBounds, bounds);
    const size_t node = nodeOfHost.try_emplace(peers.back().hostId, nodes.size()).first->second;
    nodes.resize(nodeOfHost.size());
    nodes[node].push_back(rank);
  }
}

const std::vector<int>& PeerTable::nodeWith(int rank) const {
  return *std::ranges::find_if(nodes, [&](const auto& node) { return std::ranges::binary_search(node, rank); });
}

bool PeerTable::mayNeedNetwork() const {
  return nodes.size() > 1 || (peers.size() > 1 && std::ranges::any_of(peers, [&](const PeerInfo& peer) {
                                return peer.shmDisabled || !peer.failedShm.empty();
                              }));
}

bool PeerTable::hasRanksInOneProcess() const {
  return std::ranges::any_of(nodes, [&](const std::vector<int>& node) {
    return std::ranges::any_of(node, [&](int rank) {
      return std::ranges::count_if(node, [&](int other) { return peers[rank].sharesProcess(peers[other]); }) > 1;
    });
  });
}

int PeerTable::channelsThatFit() const {
  int channels = kMaxChannels;
  std::map<std::string, int> sharers;
  for (const PeerInfo& peer : peers) {
    if (peer.device.backend != Backend::cuda) continue;
    channels = std::min(channels, peer.device.multiprocessors / ++sharers[peer.device.uuid]);
    if (channels == 0) {
      throw Error(ncclInvalidUsage, fmt::format("More ranks share GPU {} of {} than its {} multiprocessors can hold.",
                                                peer.device.ordinal, peer.hostName, peer.device.multiprocessors));
    }
  }
  return channels;
}

}  // namespace tutti
