#include "transport/link_table.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/log.h"
#include "transport/mapped_link.h"

namespace tutti {
namespace {

enum class Stage { offer, acknowledgement };

uint32_t tagOf(Stage stage, int group, bool fromSender) {
  return tags::kFirstLinkTag + 4 * group + 2 * static_cast<int>(stage) + (fromSender ? 1 : 0);
}

}  // namespace

LinkTable::LinkTable(const Setup& setup, std::unique_ptr<Network> network)
    : plane_(setup.plane),
      peers_(setup.peers),
      route_(setup.route),
      limit_{setup.stop},
      supply_{setup.device, Arena(setup.device), setup.placement} {
  if (network)
    network_.emplace(std::move(network), setup.nodeNics, supply_, setup.settings.enabled("NCCL_NET_SHARED_BUFFERS"));
}

std::unique_ptr<PeerLink> LinkTable::makeLink(const LinkGroup& group, const LinkKey& key, ChannelSet channels) {
  const PeerInfo& there = peers_[key.peer];
  const LinkRoute route = route_(key, channels);
  if (route.transport == Transport::network) {
    const std::string name = fmt::format("rank {} on {}", key.peer, there.hostName);
    std::unique_ptr<PeerLink> link;
    if (route.relay) link = network_->makeRelayedLink(group, channels, route, name, peers_[*route.relay].device);
    return link ? std::move(link) : network_->makeLink(group, key.sends, channels, route, name);
  }
  const SegmentKind kind{.isShm = route.transport == Transport::shm,
                         .inOneProcess = peers_[plane_.rank()].sharesProcess(there)};
  return std::make_unique<MappedLink>(supply_, group, key.sends, channels, kind, there.device.ordinal);
}

void LinkTable::request(const LinkGroup& group, int peer, bool sends, ChannelSet channels) {
  const LinkKey key{group.id, peer, sends};
  if (!links_.contains(key)) requests_.push_back({group, key, channels});
}

void LinkTable::offer() {
  // A bonded NIC deals queue pairs to its ports in turn. Made alternately, all the sending ones would share a port.
  std::stable_partition(requests_.begin(), requests_.end(), [](const Request& each) { return each.key.sends; });
  for (const auto& [group, key, channels] : std::exchange(requests_, {})) {
    if (links_.contains(key)) continue;
    const PeerLink& link = *links_.emplace(key, makeLink(group, key, channels)).first->second;
    unconfirmed_.push_back(key);
    plane_.send(key.peer, tagOf(Stage::offer, key.group, key.sends), link.connectInfo(), limit_);
  }
}

void LinkTable::accept() {
  for (const LinkKey& key : unconfirmed_) {
    const Bytes connectInfo = plane_.receive(key.peer, tagOf(Stage::offer, key.group, !key.sends), limit_);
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
    plane_.send(key.peer, tagOf(Stage::acknowledgement, key.group, key.sends), {}, limit_);
}

void LinkTable::confirm() {
  for (const LinkKey& key : unconfirmed_) {
    plane_.receive(key.peer, tagOf(Stage::acknowledgement, key.group, !key.sends), limit_);
    links_.at(key)->confirm(limit_.stop);
  }
  unconfirmed_.clear();
}

// Messages between two ranks keep their order, and no link is being made, so the tags of the offers serve.
template <class Tell, class Hear>
void LinkTable::exchange(Tell tell, Hear hear) {
  for (const auto& [key, link] : links_)
    plane_.send(key.peer, tagOf(Stage::offer, key.group, key.sends), tell(*link), limit_);
  for (const auto& [key, link] : links_)
    hear(*link, plane_.receive(key.peer, tagOf(Stage::offer, key.group, !key.sends), limit_));
}

void LinkTable::suspend() {
  const auto nothing = [](const PeerLink& /*link*/) { return Bytes(); };
  // A sender's counters are final only once its receiver has finished too.
  exchange(nothing, [](const PeerLink& /*link*/, const Bytes& /*word*/) {});
  exchange(std::mem_fn(&PeerLink::listFifosToKeep), std::mem_fn(&PeerLink::suspend));
}

void LinkTable::resume() {
  exchange(std::mem_fn(&PeerLink::restore), [&](PeerLink& link, const Bytes& info) { link.reopen(info, limit_.stop); });
  exchange([](const PeerLink& /*link*/) { return Bytes(); },
           [](PeerLink& link, const Bytes& /*word*/) { link.confirmResumed(); });
}

void LinkTable::awaitDelivery() {
  const TimeLimits& limits = plane_.limits();
  const auto start = std::chrono::steady_clock::now();
  for (bool hasWarned = false;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    // Asked first, since what the proxy sends later would not be counted below.
    const bool hasUnsent = network_ && network_->proxy().hasUnsent();
    std::optional<int> late;
    for (const auto& [key, link] : links_) {
      if (!link->windDown()) late = key.peer;
    }
    if (!late && !hasUnsent) return;
    if (limit_.stop.stop_requested()) throw abortedError();
    const auto waited = std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - start);
    const auto report = [&] {
      return fmt::format("Rank {} has waited {} s to end its communicator, because {} has yet to receive its data.",
                         plane_.rank(), waited.count(), late ? plane_.nameOf(*late) : "a peer");
    };
    if (waited >= limits.call)
      throw Error(ncclRemoteError, fmt::format("Timed out (TUTTI_TIMEOUT={}). {}", limits.call.count(), report()));
    if (waited >= limits.warning && !std::exchange(hasWarned, true))
      logWarning(report() + " This is a report (TUTTI_STALL_WARN), and no error.");
  }
}

std::string LinkTable::nameEnds(const LinkKey& key) const {
  const int sender = key.sends ? plane_.rank() : key.peer;
  const int receiver = key.sends ? key.peer : plane_.rank();
  return fmt::format("{}[{}] -> {}[{}]", sender, peers_[sender].device.ordinal, receiver,
                     peers_[receiver].device.ordinal);
}

}  // namespace tutti
