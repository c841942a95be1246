#include "transport/mapped_link.h"

#include <utility>

#include "base/log.h"
#include "base/wire.h"

namespace tutti {
namespace {

// A segment starts with the counter of each FIFO, on a cache line of its own. The receiver's goes on with the slots.
constexpr size_t kCounterBytes = 128;

}  // namespace

MappedLink::MappedLink(LinkSupply& supply, const LinkGroup& group, bool sends, ChannelSet channels, SegmentKind kind,
                       int peerOrdinal)
    : supply_(supply),
      group_(group),
      sends_(sends),
      channels_(channels),
      kind_(kind),
      peerOrdinal_(peerOrdinal),
      positions_(reinterpret_cast<uint64_t*>(supply.arena.take(fifoCount() * sizeof(uint64_t)))),
      own_(makeSegment(kind, segmentBytes(!sends), supply.device, supply.placement, peerOrdinal)) {
  if (kind.isShm && supply.device.info().backend == Backend::cuda) return;
  (isReleasable() ? supply.releasableBytes : supply.keptBytes) +=
      roundUp(ownMemory().size(), supply.device.pageBytes());
}

size_t MappedLink::segmentBytes(bool hasSlots) const {
  return fifoCount() * (kCounterBytes + (hasSlots ? group_.format.fifoBytes() : 0));
}

void MappedLink::open(const std::string& peerConnectInfo, const std::stop_token& stop) {
  peers_ = openSegment(kind_, segmentBytes(sends_), supply_.device, peerConnectInfo, {stop});
}

LinkEnd MappedLink::end(int channel, Protocol protocol) const {
  const size_t fifo = group_.protocols.indexOf(protocol) * channels_.size() + channels_.indexOf(channel);
  const auto counter = [&](const Memory& memory) {
    return reinterpret_cast<uint64_t*>(memory.get() + fifo * kCounterBytes);
  };
  std::byte* const slots = (sends_ ? peers_ : own_.memory).get() + segmentBytes(false);
  return {slots + fifo * group_.format.fifoBytes(), counter(own_.memory), counter(peers_), positions_ + fifo};
}

// Only the sender knows how far both ends have come. A FIFO must be kept if it holds a Send that has yet to be
// received. So must one whose LL flags have come round far enough for a zeroed line to seem full before it is stamped
// again.
std::string MappedLink::listFifosToKeep() const {
  if (!sends_) return {};
  std::vector<uint64_t> positions(fifoCount());
  std::vector<uint64_t> counters(segmentBytes(false) / sizeof(uint64_t));
  supply_.device.read(std::as_writable_bytes(std::span(positions)), reinterpret_cast<std::byte*>(positions_));
  supply_.device.read(std::as_writable_bytes(std::span(counters)), own_.memory.get());
  std::vector<uint32_t> fifos;
  for (uint32_t fifo = 0; fifo < fifoCount(); ++fifo) {
    const uint64_t head = counters[fifo * kCounterBytes / sizeof(uint64_t)];
    const bool isLl = group_.protocols.contains(Protocol::ll) && std::cmp_less(fifo, channels_.size());
    if (positions[fifo] > head || (isLl && head + kSlots > group_.format.llFlagMask / 2)) fifos.push_back(fifo);
  }
  return wire::encode(fifos);
}

void MappedLink::save(size_t offset, size_t bytes) {
  supply_.device.read(saved_[offset] = std::vector<std::byte>(bytes), own_.memory.get() + offset);
}

void MappedLink::suspend(const std::string& fifosToKeep) {
  if (hasImportedPages()) supply_.device.dropPages({peers_.get(), segmentBytes(sends_)});
  if (!isReleasable()) return;
  save(0, segmentBytes(false));
  for (const uint32_t fifo : sends_ ? std::vector<uint32_t>() : wire::decode<std::vector<uint32_t>>(fifosToKeep)) {
    wire::require(fifo < fifoCount(), "it names an unknown FIFO");
    save(segmentBytes(false) + fifo * group_.format.fifoBytes(), group_.format.fifoBytes());
  }
  supply_.device.dropPages(ownMemory());
}

std::string MappedLink::restore() {
  if (!isReleasable()) return {};
  const Device& device = supply_.device;
  device.restorePages(ownMemory());
  for (const auto& [offset, bytes] : std::exchange(saved_, {})) device.write(own_.memory.get() + offset, bytes);
  if (kind_.isShm) return {};
  if (kind_.inOneProcess) {
    device.grantAccess(ownMemory(), peerOrdinal_);
    return {};
  }
  const ExportedMemory exported = device.exportMemory(device.findAllocation(ownMemory()));
  own_.offer = exported.offer;
  return exported.handle;
}

void MappedLink::reopen(const std::string& peerConnectInfo, const std::stop_token& stop) {
  if (hasImportedPages()) supply_.device.importPages(peers_.get(), peerConnectInfo, {stop});
}

void MappedLink::log(const std::string& ends) const {
  const bool isShm = kind_.isShm;
  if (!sends_ || !(logsInfo(Subsystem::init) || logsInfo(isShm ? Subsystem::shm : Subsystem::p2p))) return;
  for (const int channel : channels_.list()) {
    writeInfo(isShm ? fmt::format("Channel {:02} : {} via SHM/direct/direct", channel, ends)
                    : fmt::format("Channel {:02}/{} : {} via P2P/{}", channel, group_.connectionIndex(), ends,
                                  kind_.inOneProcess ? "direct pointer" : "IPC"));
  }
}

}  // namespace tutti
