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

  // Takes the buffers back from a call that is being given up. After it, no running peer touches them.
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
  void markUse(uint64_t inUse) const;
  bool readExchanges() const;
  void combine(uint64_t offset, size_t bytes) const;
  void transpose(uint64_t offset, size_t bytes) const;

  const Work& work_;
  const HostLane& lane_;
  HostContext& context_;
  Phase phase_;
  bool isFirstChannel_;
  uint64_t scalar_ = 0;
  uint64_t offset_;  // In this rank's chunk.
  uint64_t end_;
};

}  // namespace tutti
