// A link whose two ends map each other's memory: P2P and SHM.
#pragma once

#include <map>

#include "transport/peer_link.h"
#include "transport/segment.h"

namespace tutti {

class MappedLink final : public PeerLink {
 public:
  MappedLink(LinkSupply& supply, const LinkGroup& group, bool sends, ChannelSet channels, SegmentKind kind,
             int peerOrdinal);

  std::string connectInfo() const override { return own_.connectInfo; }
  void open(const std::string& peerConnectInfo, const std::stop_token& stop) override;
  void confirm(const std::stop_token& /*stop*/) override { own_.offer.reset(); }
  LinkEnd end(int channel, Protocol protocol) const override;
  void log(const std::string& ends) const override;

  std::string listFifosToKeep() const override;
  void suspend(const std::string& fifosToKeep) override;
  std::string restore() override;
  void reopen(const std::string& peerConnectInfo, const std::stop_token& stop) override;
  void confirmResumed() override { own_.offer.reset(); }

 private:
  size_t fifoCount() const { return channels_.size() * group_.protocols.size(); }
  size_t segmentBytes(bool hasSlots) const;
  std::span<std::byte> ownMemory() const { return {own_.memory.get(), segmentBytes(!sends_)}; }
  bool isReleasable() const { return supply_.device.canDropPages(own_.memory.get()); }
  // On the host both ends map the same pages, so the owner drops and restores them for both.
  bool hasImportedPages() const {
    return !kind_.isShm && !kind_.inOneProcess && supply_.device.canDropPages(peers_.get());
  }
  void save(size_t offset, size_t bytes);

  LinkSupply& supply_;
  LinkGroup group_;
  bool sends_;
  ChannelSet channels_;
  SegmentKind kind_;
  int peerOrdinal_;
  uint64_t* positions_;
  Segment own_;
  Memory peers_;
  std::map<size_t, std::vector<std::byte>> saved_;  // While it is suspended: parts of its own segment, by offset.
};

}  // namespace tutti
