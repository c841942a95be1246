// On the host a rank withdraws its buffers by clearing the checksums. A peer claims them for one turn of work, and
// reads the checksums after that, while the owner reads the claims after clearing: whichever comes second sees what the
// other did. The owner waits for the claims of its own process under either mode, since its caller may unmap the
// buffers.
#include "exec/host/zero_copy.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "base/backoff.h"
#include "base/log.h"

namespace tutti {
namespace {

constexpr size_t kPieceBytes = 8 * kKiB;  // It stays in the first-level cache while it is copied to every rank.
constexpr size_t kBytesPerTurn = 256 * kKiB;

std::atomic_ref<uint64_t> wordOf(uint64_t* header, ExchangeWord word) { return std::atomic_ref(header[word]); }

// Release: the buffers were written before they are shared.
void writeExchange(const HostFifo& fifo, const BufferExchange& exchange) {
  wordOf(fifo.header(), kInputWord).store(exchange.input, std::memory_order_relaxed);
  wordOf(fifo.header(), kOutputWord).store(exchange.output, std::memory_order_relaxed);
  wordOf(fifo.header(), kScalarWord).store(exchange.scalar, std::memory_order_relaxed);
  wordOf(fifo.header(), kProgressWord).store(0, std::memory_order_relaxed);
  wordOf(fifo.header(), kChecksumWord).store(exchange.checksumFor(fifo.callTag()), std::memory_order_release);
}

std::optional<BufferExchange> readExchange(const HostFifo& fifo) {
  const auto read = [&](ExchangeWord word) { return wordOf(fifo.header(), word).load(); };
  const BufferExchange exchange{read(kChecksumWord), read(kInputWord), read(kOutputWord), read(kScalarWord)};
  return exchange.checksum == exchange.checksumFor(fifo.callTag()) ? std::optional(exchange) : std::nullopt;
}

// Another thread may be filling the offsets in or clearing them.
uint64_t addressFor(int peer, PeerOffsets offsets, const std::byte* buffer) {
  const uint64_t shift = offsets == nullptr ? 0 : std::atomic_ref(const_cast<uint64_t&>(offsets[peer])).load();
  return shift == 0 ? BufferExchange::kNotShared : reinterpret_cast<uint64_t>(buffer) + shift - kMapped;
}

}  // namespace

ZeroCopy::ZeroCopy(const Work& work, int channel, const HostLane& lane, HostContext& context)
    : work_(work),
      lane_(lane),
      context_(context),
      phase_(work.zeroCopy != ZeroCopyMode::none ? Phase::sending : Phase::refused),
      isFirstChannel_(channel == 0),
      end_(std::min((channel + 1) * work.channelBytes, work.chunkBytes)),
      combined_(channel * work.channelBytes),
      fetched_(fetches() ? combined_ : end_) {}

bool ZeroCopy::advance() {
  bool moved = phase_ == Phase::sending && sendExchanges();
  moved |= phase_ == Phase::receiving && receiveExchanges();
  moved |= phase_ == Phase::working && work();
  moved |= phase_ == Phase::releasing && awaitRelease();
  return moved;
}

bool ZeroCopy::sendExchanges() {
  scalar_ = withScalarLoaded(work_.reduction).scalar;
  std::vector<BufferExchange>& exchanges = context_.exchanges;
  exchanges.resize(lane_.ports.size() / 2 + 1);
  bool shares = true;
  for (HostPort& port : lane_.ports) {
    if (!port.sends) continue;
    if (!context_.noteWait(port, fifo(port).isAllowed())) return false;
    BufferExchange& exchange = exchanges[port.end.peer];
    exchange = {0, addressFor(port.end.peer, work_.inputOffsets, work_.input),
                addressFor(port.end.peer, work_.outputOffsets, work_.output), scalar_};
    shares &= exchange.input != BufferExchange::kNotShared && exchange.output != BufferExchange::kNotShared;
  }
  for (HostPort& port : lane_.ports) {
    if (!port.sends) continue;
    writeExchange(fifo(port), shares ? exchanges[port.end.peer] : BufferExchange{0, BufferExchange::kNotShared});
    ++*port.end.position;
  }
  phase_ = Phase::receiving;
  // A rank that does not share its buffers knows the outcome, and need not wait to be told.
  if (!shares) releaseExchanges(Phase::refused);
  return true;
}

bool ZeroCopy::receiveExchanges() {
  bool allShare = true;
  for (HostPort& port : lane_.ports) {
    if (port.sends) continue;
    const std::optional<BufferExchange> exchange = readExchange(fifo(port));
    if (exchange && exchange->input == BufferExchange::kNotShared) {
      releaseExchanges(Phase::refused);
      return true;
    }
    allShare &= context_.noteWait(port, exchange.has_value());
  }
  if (allShare) phase_ = Phase::working;
  return allShare;
}

void ZeroCopy::releaseExchanges(Phase next) {
  for (HostPort& port : lane_.ports) {
    if (!port.sends) fifo(port).release();
  }
  phase_ = next;
}

bool ZeroCopy::work() {
  claim(true);
  bool moved = false;
  if (readExchanges()) {
    moved = combineSome();
    moved |= fetchSome();
  }
  claim(false);
  if (combined_ < end_ || fetched_ < end_) return moved;
  if (pulls() && !isStillShared()) return moved;
  releaseExchanges(Phase::releasing);
  return true;
}

void ZeroCopy::claim(bool isClaimed) const {
  for (HostPort& port : lane_.ports) {
    if (!port.sends)
      wordOf(fifo(port).header(), kClaimWord)
          .store(isClaimed ? 1 : 0, isClaimed ? std::memory_order_seq_cst : std::memory_order_release);
  }
}

// A peer that has withdrawn may have changed what was read from it, so then the call must never finish. The checksums
// are read by an addition of nothing, whose release keeps those reads before it.
bool ZeroCopy::isStillShared() const {
  return std::ranges::all_of(lane_.ports, [&](HostPort& port) {
    return port.sends ||
           context_.noteWait(port,
                             wordOf(fifo(port).header(), kChecksumWord).fetch_add(0, std::memory_order_acq_rel) != 0);
  });
}

size_t ZeroCopy::bytesOf(int owner, uint64_t offset, uint64_t end) const {
  const uint64_t start = owner * work_.chunkBytes + offset;
  return start >= work_.totalBytes ? 0 : std::min({kPieceBytes, end - offset, work_.totalBytes - start});
}

bool ZeroCopy::combineSome() {
  if (combined_ >= end_) return false;
  const uint64_t end = std::min(combined_ + kBytesPerTurn, end_);
  for (uint64_t offset = combined_; offset < end; offset += kPieceBytes) {
    if (const size_t bytes = bytesOf(context_.rank, offset, end); bytes != 0) combine(offset, bytes);
  }
  combined_ = end;
  if (!pulls() || !work_.gathersResults()) return true;
  for (const HostPort& port : lane_.ports) {
    // Release: our output is written before a peer fetches it.
    if (port.sends) wordOf(sentHeader(port), kProgressWord).store(combined_, std::memory_order_release);
  }
  return true;
}

uint64_t ZeroCopy::addressOfChunk(int owner) const {
  const uint64_t place = owner * work_.chunkBytes;
  if (work_.isOnlySource(context_.rank)) return reinterpret_cast<uint64_t>(work_.input) + place;
  const BufferExchange& theirs = context_.exchanges[owner];
  if (work_.gathersResults()) return theirs.output + place;
  return theirs.input + (work_.inputIsOneChunk ? 0 : context_.rank * work_.chunkBytes);
}

// Copies a turn's worth of each peer's chunk to the output, as far as all of them are ready.
bool ZeroCopy::fetchSome() {
  if (fetched_ >= end_) return false;
  uint64_t end = std::min(fetched_ + kBytesPerTurn, end_);
  for (HostPort& port : lane_.ports) {
    if (port.sends || !work_.gathersResults() || work_.isOnlySource(context_.rank)) continue;
    const uint64_t ready = wordOf(fifo(port).header(), kProgressWord).load(std::memory_order_acquire);
    context_.noteWait(port, ready > fetched_);
    end = std::min(end, ready);
  }
  if (end <= fetched_) return false;
  for (const HostPort& port : lane_.ports) {
    if (port.sends) continue;
    const int peer = port.end.peer;
    const uint64_t chunk = addressOfChunk(peer);
    for (uint64_t offset = fetched_; offset < end; offset += kPieceBytes) {
      if (const size_t bytes = bytesOf(peer, offset, end); bytes != 0)
        copyToOutput(work_, work_.outputAt(peer, offset), reinterpret_cast<const std::byte*>(chunk + offset), bytes);
    }
  }
  fetched_ = end;
  return true;
}

// Into the context, by rank. False if one has been withdrawn.
bool ZeroCopy::readExchanges() const {
  std::vector<BufferExchange>& exchanges = context_.exchanges;
  exchanges[context_.rank] = {0, reinterpret_cast<uint64_t>(work_.input), reinterpret_cast<uint64_t>(work_.output),
                              scalar_};
  return std::ranges::all_of(lane_.ports, [&](HostPort& port) {
    if (port.sends) return true;
    const std::optional<BufferExchange> exchange = readExchange(fifo(port));
    if (exchange) exchanges[port.end.peer] = *exchange;
    return context_.noteWait(port, exchange.has_value());
  });
}

// Reduces or copies a piece of this rank's chunk, from the inputs to the outputs.
void ZeroCopy::combine(uint64_t offset, size_t bytes) const {
  const RankRange from = work_.roles.sources;
  const RankRange to = pulls() ? RankRange{context_.rank, 1} : work_.roles.destinations;
  const auto place = [&](uint64_t buffer, bool isOneChunk) {
    return reinterpret_cast<std::byte*>(buffer + (isOneChunk ? 0 : context_.rank * work_.chunkBytes) + offset);
  };
  const auto outputOf = [&](int rank) { return place(context_.exchanges[rank].output, work_.outputIsOneChunk); };
  Reduction reduction = work_.reduction;
  const bool scales = reduction.scaling != Scaling::none;
  StagingBuffers& staging = context_.staging;
  staging.prepare(scales ? from.count : 0, kPieceBytes);
  std::vector<const std::byte*>& sources = context_.sources;
  sources.resize(from.count);
  for (int rank = from.first; from.contains(rank); ++rank) {
    const std::byte* data = place(context_.exchanges[rank].input, work_.inputIsOneChunk);
    if (scales) {
      reduction.scalar = context_.exchanges[rank].scalar;
      context_.reducer.scale(reduction, staging.source(rank - from.first), data, bytes);
      data = staging.source(rank - from.first);
    }
    sources[work_.placeInSum(rank) - from.first] = data;
  }
  const std::byte* result = sources[0];
  if (sources.size() > 1) {
    std::byte* const home =
        bypassesCache(work_) ? staging.result() : outputOf(to.contains(context_.rank) ? context_.rank : to.first);
    context_.reduceSources(reduction, home, bytes);
    if (reduction.divisor != 1) context_.reducer.divide(reduction, home, home, bytes);
    result = home;
  }
  for (int rank = to.first; to.contains(rank); ++rank) copyToOutput(work_, outputOf(rank), result, bytes);
}

// Acquire: the peers have finished with our buffers before the caller has them back.
bool ZeroCopy::awaitRelease() {
  bool isReleased = true;
  for (const HostPort& port : lane_.ports) {
    if (!port.sends) continue;
    const uint64_t head = std::atomic_ref(*port.end.peerCount).load(std::memory_order_acquire);
    isReleased &= context_.noteWait(port, head >= *port.end.position);
  }
  if (!isReleased) return false;
  if (isFirstChannel_) logInfo(Subsystem::reg, "Rank {} ran a call with zero copy", context_.rank);
  phase_ = Phase::done;
  return true;
}

uint64_t* ZeroCopy::sentHeader(const HostPort& port) const {
  return port.end.receiveSlot(*port.end.position, context_.allPairsFormat, Protocol::simple).header();
}

void ZeroCopy::withdraw() noexcept {
  if (phase_ != Phase::receiving && phase_ != Phase::working && phase_ != Phase::releasing) return;
  if (phase_ == Phase::working) claim(false);  // An exception may have ended its turn.
  for (const HostPort& port : lane_.ports) {
    // An exchange, whose acquire keeps the caller's later writes to the buffers behind it.
    if (port.sends) wordOf(sentHeader(port), kChecksumWord).exchange(0);
  }
  Backoff backoff;
  for (const HostPort& port : lane_.ports) {
    if (!port.sends || !context_.sharesProcess[port.end.peer]) continue;
    while (wordOf(sentHeader(port), kClaimWord).load() != 0) backoff.wait();
  }
  phase_ = Phase::done;
}

}  // namespace tutti
