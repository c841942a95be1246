// Zero copy on the host, for one channel of an all-pairs work: the BufferExchange, and then the work itself if every
// rank shares its buffers.
#pragma once

#include "exec/host/host_context.h"

namespace tutti {

class ZeroCopy {
 public:
  ZeroCopy(const Work& work, int channel, const HostLane& lane, HostContext& context);

  // If so, the data goes through the slots.
  bool isRefused() const { return phase_ == Phase::refused; }
  bool done() const { return phase_ == Phase::done; }

  // Never waits. Says if anything moved.
  bool advance();

  // Takes the buffers back from a call that is being given up. See buffer_exchange.h.
  void withdraw() noexcept;

 private:
  enum class Phase { sending, receiving, working, releasing, done, refused };

  bool sendExchanges();
  bool receiveExchanges();
  bool work();
  bool awaitRelease();
  void releaseExchanges(Phase next);

  HostFifo fifo(HostPort& port) const { return {port, context_.allPairsFormat, Protocol::simple, 0, work_.signature}; }
  uint64_t* sentHeader(const HostPort& port) const;
  bool pulls() const { return work_.zeroCopy == ZeroCopyMode::pull; }
  // AlltoAll has as many reads and writes either way, so it always fetches.
  bool fetches() const { return work_.roles.isAllToAll() || (pulls() && work_.roles.gathers.count != 0); }
  void claim(bool isClaimed) const;
  bool readExchanges() const;
  bool isStillShared() const;
  // The length of the piece at `offset` of the chunk of `owner`, which may be short.
  size_t bytesOf(int owner, uint64_t offset, uint64_t end) const;
  bool combineSome();
  uint64_t addressOfChunk(int owner) const;
  bool fetchSome();
  void combine(uint64_t offset, size_t bytes) const;

  const Work& work_;
  const HostLane& lane_;
  HostContext& context_;
  Phase phase_;
  bool isFirstChannel_;
  uint64_t scalar_ = 0;
  // Offsets in a chunk: where this channel's range ends, and how far the own chunk and those of the peers are done.
  uint64_t end_;
  uint64_t combined_;
  uint64_t fetched_;
};

}  // namespace tutti
