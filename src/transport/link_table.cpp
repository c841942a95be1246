#include "transport/link_table.h"

#include <algorithm>

#include "base/log.h"
#include "transport/mapped_link.h"

namespace tutti {
namespace {

// Within a node the slots should stay in cache. A network wants longer messages, and more bytes in flight.
constexpr int64_t kUsualFifoBytes = 256 * kKiB;
constexpr int64_t kUsualNetworkFifoBytes = 1 * kMiB;

enum class Stage { offer, acknowledgement };

uint32_t tagOf(Stage stage, Traffic traffic, bool fromSender) {
  return tags::kFirstLinkTag + 4 * static_cast<int>(traffic) + 2 * static_cast<int>(stage) + (fromSender ? 1 : 0);
}

LinkFormat chooseLinkFormat(const Settings& settings, bool usesNetwork) {
  constexpr int64_t kUnit = kSlots * kSlotUnit;
  const int64_t asked =
      settings.integer("NCCL_BUFFSIZE").value_or(usesNetwork ? kUsualNetworkFifoBytes : kUsualFifoBytes);
  const auto bytes = static_cast<int64_t>(roundDown(std::clamp<int64_t>(asked, kUnit, 64 * kMiB), kUnit));
  const std::string rounding =
      fmt::format("NCCL_BUFFSIZE={} is not a multiple of 8 KiB from 8 KiB to 64 MiB, so {} is used.", asked, bytes);
  if (bytes != asked && isFirstMention(rounding)) logWarning(rounding);
  const int64_t flagBits = std::clamp<int64_t>(*settings.integer("TUTTI_LL_FLAG_BITS"), 5, 32);
  return {static_cast<uint32_t>(bytes / kSlots), static_cast<uint32_t>((uint64_t{1} << flagBits) - 1)};
}

// Direct has a link to every peer. Their slots are smaller for that, or they would crowd out the L2 cache.
LinkFormat allPairsFormatOf(LinkFormat format, const Device& device, int ranks) {
  if (ranks <= 2) return format;
  const size_t least = std::min<size_t>(format.slotBytes, (device.info().backend == Backend::host ? 16 : 8) * kKiB);
  format.slotBytes = std::max(roundDown(size_t{2} * format.slotBytes / ranks, kSlotUnit), least);
  return format;
}

LinkSupply makeSupply(const LinkTable::Setup& setup, bool usesNetwork) {
  const LinkFormat format = chooseLinkFormat(setup.settings, usesNetwork);
  return {setup.device, Arena(setup.device), format, allPairsFormatOf(format, setup.device, setup.plane.size()),
          setup.placement};
}

}  // namespace

LinkTable::LinkTable(const Setup& setup, std::unique_ptr<Network> network)
    : plane_(setup.plane),
      peers_(setup.peers),
      route_(setup.route),
      limit_{setup.stop},
      supply_(makeSupply(setup, network != nullptr)) {
  if (network)
    network_.emplace(std::move(network), supply_, setup.channels, setup.settings.enabled("NCCL_NET_SHARED_BUFFERS"));
  // Now and not on first use, because it may wait for the device, where by then a kernel may be waiting for us.
  for (int peer = 0; peer < plane_.size(); ++peer) {
    if (route_({Traffic::ring, peer, true}, {}).transport == Transport::p2pDirect)
      setup.device.reach(peers_[peer].device.ordinal);
  }
}

std::unique_ptr<PeerLink> LinkTable::makeLink(const LinkKey& key, ChannelSet channels) {
  const PeerInfo& there = peers_[key.peer];
  const LinkRoute route = route_(key, channels);
  if (route.transport == Transport::network)
    return network_->makeLink(key, channels, route, fmt::format("rank {} on {}", key.peer, there.hostName));
  return std::make_unique<MappedLink>(supply_, key, channels, route.transport,
                                      peers_[plane_.rank()].sharesProcess(there));
}

void LinkTable::offer(const LinkKey& key, ChannelSet channels) {
  if (links_.contains(key)) return;
  const PeerLink& link = *links_.emplace(key, makeLink(key, channels)).first->second;
  unconfirmed_.push_back(key);
  plane_.send(key.peer, tagOf(Stage::offer, key.traffic, key.sends), link.connectInfo(), limit_);
}

void LinkTable::accept() {
  for (const LinkKey& key : unconfirmed_) {
    const Bytes connectInfo = plane_.receive(key.peer, tagOf(Stage::offer, key.traffic, !key.sends), limit_);
    try {
      links_.at(key)->open(connectInfo, limit_.stop);
    } catch (const Error& error) {
      throw Error(error.code(),
                  fmt::format("Rank {} cannot link to {}. {}", plane_.rank(), plane_.nameOf(key.peer), error.what()),
                  error.where());
    }
    links_.at(key)->log(nameEnds(key));
  }
}

void LinkTable::acknowledge() {
  for (const LinkKey& key : unconfirmed_)
    plane_.send(key.peer, tagOf(Stage::acknowledgement, key.traffic, key.sends), {}, limit_);
}

void LinkTable::confirm() {
  for (const LinkKey& key : unconfirmed_) {
    plane_.receive(key.peer, tagOf(Stage::acknowledgement, key.traffic, !key.sends), limit_);
    links_.at(key)->confirm(limit_.stop);
  }
  unconfirmed_.clear();
}

std::string LinkTable::nameEnds(const LinkKey& key) const {
  const int sender = key.sends ? plane_.rank() : key.peer;
  const int receiver = key.sends ? key.peer : plane_.rank();
  return fmt::format("{}[{}] -> {}[{}]", sender, peers_[sender].device.ordinal, receiver,
                     peers_[receiver].device.ordinal);
}

}  // namespace tutti
