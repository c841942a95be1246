#include "transport/mapped_link.h"

#include "base/log.h"

namespace tutti {
namespace {

// A segment starts with the counter of each FIFO, on a cache line of its own. The receiver's goes on with the slots.
constexpr size_t kCounterBytes = 128;

}  // namespace

MappedLink::MappedLink(LinkSupply& supply, const LinkGroup& group, bool sends, ChannelSet channels, Transport transport,
                       bool inOneProcess)
    : supply_(supply),
      group_(group),
      sends_(sends),
      channels_(channels),
      transport_(transport),
      inOneProcess_(inOneProcess),
      positions_(reinterpret_cast<uint64_t*>(supply.arena.take(fifoCount() * sizeof(uint64_t)))),
      own_(makeSegment()) {}

size_t MappedLink::segmentBytes(bool hasSlots) const {
  return fifoCount() * (kCounterBytes + (hasSlots ? group_.format.fifoBytes() : 0));
}

Segment MappedLink::makeSegment() const {
  const size_t bytes = segmentBytes(!sends_);
  if (transport_ == Transport::p2pDirect) return shareInProcess(supply_.device.allocate(bytes));
  if (transport_ == Transport::p2pIpc) return makeIpcSegment(supply_.device, bytes);
  Segment segment = makeShmSegment(supply_.device, supply_.placement, bytes);
  // One mapping serves both ranks of a process, which lets ThreadSanitizer see that they share it.
  return inOneProcess_ ? shareInProcess(segment.memory) : segment;
}

void MappedLink::open(const std::string& peerConnectInfo, const std::stop_token& /*stop*/) {
  if (inOneProcess_) {
    peers_ = openInProcess(peerConnectInfo);
  } else if (transport_ == Transport::p2pIpc) {
    peers_ = supply_.device.importMemory(peerConnectInfo);
  } else {
    peers_ = openShmSegment(supply_.device, peerConnectInfo, segmentBytes(sends_));
  }
}

LinkEnd MappedLink::end(int channel, Protocol protocol) const {
  const size_t fifo = group_.protocols.indexOf(protocol) * channels_.size() + channels_.indexOf(channel);
  const auto counter = [&](const Memory& memory) {
    return reinterpret_cast<uint64_t*>(memory.get() + fifo * kCounterBytes);
  };
  std::byte* const slots = (sends_ ? peers_ : own_.memory).get() + segmentBytes(false);
  return {slots + fifo * group_.format.fifoBytes(), counter(own_.memory), counter(peers_), positions_ + fifo};
}

void MappedLink::log(const std::string& ends) const {
  const bool isShm = transport_ == Transport::shm;
  if (!sends_ || !(logsInfo(Subsystem::init) || logsInfo(isShm ? Subsystem::shm : Subsystem::p2p))) return;
  for (const int channel : channels_.list()) {
    writeInfo(isShm ? fmt::format("Channel {:02} : {} via SHM/direct/direct", channel, ends)
                    : fmt::format("Channel {:02}/{} : {} via P2P/{}", channel, group_.connectionIndex(), ends,
                                  transport_ == Transport::p2pIpc ? "IPC" : "direct pointer"));
  }
}

}  // namespace tutti
