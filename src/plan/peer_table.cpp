#include "plan/peer_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/rank_list.h"
#include "exec/work.h"

namespace tutti {

// NOLINTBEGIN(bugprone-macro-parentheses)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceInfo, backend, ordinal, uuid, busId, multiprocessors, reachable)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PeerInfo, hostName, hostId, pidNamespace, pid, device, p2pDisabled, shmDisabled)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChannelBounds, least, most)
// NOLINTEND(bugprone-macro-parentheses)

namespace {

using Json = nlohmann::json;
using SharedValues = std::map<std::string, std::string>;

std::string ranksHave(const std::vector<int>& ranks) {
  return nameRanks(ranks) + (ranks.size() == 1 ? " has" : " have");
}

// Names every value that differs, and who has what.
Error disagreement(const ControlPlane& plane) {
  std::map<std::string, std::map<std::string, std::vector<int>>> ranksByNameAndValue;
  for (int rank = 0; rank < plane.size(); ++rank) {
    const SharedValues values = Json::from_cbor(plane.peerInfo(rank)).at("shared");
    for (const auto& [name, value] : values)
      ranksByNameAndValue[name][value.empty() ? "no value" : value].push_back(rank);
  }
  std::vector<std::string> sentences;
  for (const auto& [name, ranksByValue] : ranksByNameAndValue) {
    if (ranksByValue.size() == 1) continue;
    std::vector<std::string> groups;
    for (const auto& [value, ranks] : ranksByValue) groups.push_back(fmt::format("{} {}", ranksHave(ranks), value));
    sentences.push_back(fmt::format("All ranks must have the same {}, but {}.", name, fmt::join(groups, " and ")));
  }
  if (sentences.empty()) return {ncclInvalidUsage, "The ranks know different settings. Give them one build of Tutti."};
  return {ncclInvalidUsage, fmt::to_string(fmt::join(sentences, " "))};
}

}  // namespace

Bytes encodePeerInfo(const Device& device, ChannelBounds channelBounds, const Settings& settings) {
  const Backend backend = device.info().backend;
  SharedValues shared = settings.jobValues();
  shared["version of Tutti"] = TUTTI_VERSION;
  shared["back end (TUTTI_BACKEND)"] = nameOf(backend);
  Bytes peerInfo;
  Json::to_cbor({{"shared", shared}, {"site", PeerInfo::here(device, settings)}, {"channels", channelBounds}},
                peerInfo);
  return peerInfo;
}

PeerTable::PeerTable(const ControlPlane& plane) : channelBounds{kMaxChannels, kMaxChannels} {
  const Json shared = Json::from_cbor(plane.peerInfo(0)).at("shared");
  std::map<std::string, size_t> nodeOfHost;
  for (int rank = 0; rank < plane.size(); ++rank) {
    const Json peerInfo = Json::from_cbor(plane.peerInfo(rank));
    if (peerInfo.at("shared") != shared) throw disagreement(plane);
    peers.push_back(peerInfo.at("site"));
    const ChannelBounds bounds = peerInfo.at("channels");
    channelBounds = {std::min(channelBounds.least, bounds.least), std::min(channelBounds.most, bounds.most)};
    const size_t node = nodeOfHost.try_emplace(peers.back().hostId, nodes.size()).first->second;
    nodes.resize(nodeOfHost.size());
    nodes[node].push_back(rank);
  }
}

bool PeerTable::mayNeedNetwork() const {
  return nodes.size() > 1 || (peers.size() > 1 && std::ranges::any_of(peers, [&](const PeerInfo& peer) {
                                return !peer.allowsShm(peers[0]);
                              }));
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
