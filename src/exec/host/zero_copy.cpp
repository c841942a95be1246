// A rank that gives up returns to a caller who may free the buffers, so the host adds an *in use* word to the buffer
// exchange. A peer sets that word while it moves some data, and reads the checksum after setting it. The owner clears
// the checksum, and then waits for the word to be clear. Whichever comes second sees what the other did.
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

enum Word { kChecksum, kInput, kOutput, kScalar, kInUse };

std::atomic_ref<uint64_t> wordOf(uint64_t* header, Word word) { return std::atomic_ref(header[word]); }

// Release: the buffers were written before they are shared.
void writeExchange(const HostFifo& fifo, const BufferExchange& exchange) {
  wordOf(fifo.header(), kInput).store(exchange.input, std::memory_order_relaxed);
  wordOf(fifo.header(), kOutput).store(exchange.output, std::memory_order_relaxed);
  wordOf(fifo.header(), kScalar).store(exchange.scalar, std::memory_order_relaxed);
  wordOf(fifo.header(), kChecksum).store(exchange.checksumFor(fifo.callTag()), std::memory_order_release);
}

std::optional<BufferExchange> readExchange(const HostFifo& fifo) {
  const auto read = [&](Word word) { return wordOf(fifo.header(), word).load(); };
  const BufferExchange exchange{read(kChecksum), read(kInput), read(kOutput), read(kScalar)};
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
      phase_(work.exchangesBuffers ? Phase::sending : Phase::refused),
      isFirstChannel_(channel == 0),
      offset_(channel * work.channelBytes),
      end_(std::min({offset_ + work.channelBytes, work.chunkBytes,
                     work.totalBytes - std::min(work.totalBytes, context.rank * work.chunkBytes)})) {}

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
    if (!fifo(port).isAllowed()) return false;
    BufferExchange& exchange = exchanges[port.peer];
    exchange = {0, addressFor(port.peer, work_.inputOffsets, work_.input),
                addressFor(port.peer, work_.outputOffsets, work_.output), scalar_};
    shares &= exchange.input != BufferExchange::kNotShared && exchange.output != BufferExchange::kNotShared;
  }
  for (HostPort& port : lane_.ports) {
    if (!port.sends) continue;
    writeExchange(fifo(port), shares ? exchanges[port.peer] : BufferExchange{0, BufferExchange::kNotShared});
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
    allShare &= exchange.has_value();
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
  markUse(1);
  const bool isShared = readExchanges();
  for (const uint64_t end = std::min(offset_ + kBytesPerTurn, end_); isShared && offset_ < end;
       offset_ += kPieceBytes) {
    const size_t bytes = std::min<uint64_t>(kPieceBytes, end - offset_);
    work_.roles.isAllToAll() ? transpose(offset_, bytes) : combine(offset_, bytes);
  }
  markUse(0);
  if (isShared && offset_ >= end_) releaseExchanges(Phase::releasing);
  return isShared;
}

void ZeroCopy::markUse(uint64_t inUse) const {
  for (HostPort& port : lane_.ports) {
    if (!port.sends)
      wordOf(fifo(port).header(), kInUse)
          .store(inUse, inUse != 0 ? std::memory_order_seq_cst : std::memory_order_release);
  }
}

// Into the context, by rank. False if one has been withdrawn.
bool ZeroCopy::readExchanges() const {
  std::vector<BufferExchange>& exchanges = context_.exchanges;
  exchanges[context_.rank] = {0, reinterpret_cast<uint64_t>(work_.input), reinterpret_cast<uint64_t>(work_.output),
                              scalar_};
  return std::ranges::all_of(lane_.ports, [&](HostPort& port) {
    if (port.sends) return true;
    const std::optional<BufferExchange> exchange = readExchange(fifo(port));
    if (exchange) exchanges[port.peer] = *exchange;
    return exchange.has_value();
  });
}

// A rank works on its own chunk of every rank's buffers.
void ZeroCopy::combine(uint64_t offset, size_t bytes) const {
  const auto [scatters, from, to, gathers] = work_.roles;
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

// In AlltoAll it fetches that chunk of every input.
void ZeroCopy::transpose(uint64_t offset, size_t bytes) const {
  for (int rank = 0; work_.roles.gathers.contains(rank); ++rank) {
    const uint64_t block = context_.exchanges[rank].input + context_.rank * work_.chunkBytes;
    copyToOutput(work_, work_.outputAt(rank, offset), reinterpret_cast<const std::byte*>(block + offset), bytes);
  }
}

// Acquire: the peers have finished with our buffers before the caller has them back.
bool ZeroCopy::awaitRelease() {
  for (const HostPort& port : lane_.ports) {
    if (port.sends && std::atomic_ref(*port.end.peerCount).load(std::memory_order_acquire) < *port.end.position)
      return false;
  }
  if (isFirstChannel_) logInfo(Subsystem::reg, "Rank {} ran a call with zero copy", context_.rank);
  phase_ = Phase::done;
  return true;
}

uint64_t* ZeroCopy::sentHeader(const HostPort& port) const {
  return port.end.receiveSlot(*port.end.position, context_.allPairsFormat, Protocol::simple).header();
}

void ZeroCopy::withdraw() noexcept {
  if (phase_ != Phase::receiving && phase_ != Phase::working && phase_ != Phase::releasing) return;
  for (const HostPort& port : lane_.ports) {
    if (port.sends) wordOf(sentHeader(port), kChecksum).store(0);
  }
  // A peer may have been killed or stopped while it had our buffers in use.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(400);
  Backoff backoff;
  for (const HostPort& port : lane_.ports) {
    while (port.sends && wordOf(sentHeader(port), kInUse).load() != 0 && std::chrono::steady_clock::now() < deadline)
      backoff.wait();
  }
  phase_ = Phase::done;
}

}  // namespace tutti
