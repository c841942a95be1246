// A rank that gives up returns to a caller who may free the buffers, so the host adds a word to the greeting. A peer
// sets it while it moves a stretch of data, and reads the seal afterwards. The owner breaks the seal, and then waits
// for that word to be clear. Whichever comes second sees what the other did.
#include "exec/host/zero_copy.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "base/backoff.h"
#include "base/log.h"

namespace tutti {
namespace {

constexpr size_t kPieceBytes = 8 * kKiB;  // It stays in the first-level cache while it is copied to every rank.
constexpr size_t kStretchBytes = 256 * kKiB;

enum Word { kSeal, kInput, kOutput, kScalar, kInUse };

std::atomic_ref<uint64_t> wordOf(uint64_t* header, Word word) { return std::atomic_ref(header[word]); }

// Release: the buffers were written before they are lent.
void writeGreeting(const HostFifo& fifo, const Greeting& greeting) {
  wordOf(fifo.header(), kInput).store(greeting.input, std::memory_order_relaxed);
  wordOf(fifo.header(), kOutput).store(greeting.output, std::memory_order_relaxed);
  wordOf(fifo.header(), kScalar).store(greeting.scalar, std::memory_order_relaxed);
  wordOf(fifo.header(), kSeal).store(greeting.sealFor(fifo.label()), std::memory_order_release);
}

std::optional<Greeting> readGreeting(const HostFifo& fifo) {
  const auto read = [&](Word word) { return wordOf(fifo.header(), word).load(); };
  const Greeting greeting{read(kSeal), read(kInput), read(kOutput), read(kScalar)};
  return greeting.seal == greeting.sealFor(fifo.label()) ? std::optional(greeting) : std::nullopt;
}

// Another thread may be filling the view in or clearing it.
uint64_t addressFor(int peer, View view, const std::byte* buffer) {
  const uint64_t shift = view == nullptr ? 0 : std::atomic_ref(const_cast<uint64_t&>(view[peer])).load();
  return shift == 0 ? Greeting::kNotLent : reinterpret_cast<uint64_t>(buffer) + shift - kSeen;
}

}  // namespace

ZeroCopy::ZeroCopy(const Work& work, int channel, const HostLane& lane, Workshop& workshop)
    : work_(work),
      lane_(lane),
      workshop_(workshop),
      phase_(work.greets ? Phase::greeting : Phase::refused),
      isFirstChannel_(channel == 0),
      offset_(channel * work.channelBytes),
      end_(std::min({offset_ + work.channelBytes, work.chunkBytes,
                     work.totalBytes - std::min(work.totalBytes, workshop.rank * work.chunkBytes)})) {}

bool ZeroCopy::advance() {
  bool moved = phase_ == Phase::greeting && greet();
  moved |= phase_ == Phase::listening && listen();
  moved |= phase_ == Phase::working && work();
  moved |= phase_ == Phase::returning && awaitReturn();
  return moved;
}

bool ZeroCopy::greet() {
  scalar_ = withScalarLoaded(work_.reduction).scalar;
  std::vector<Greeting>& greetings = workshop_.greetings;
  greetings.resize(lane_.ports.size() / 2 + 1);
  bool lends = true;
  for (HostPort& port : lane_.ports) {
    if (!port.sends) continue;
    if (!fifo(port).isAllowed()) return false;
    Greeting& greeting = greetings[port.peer];
    greeting = {0, addressFor(port.peer, work_.inputView, work_.input),
                addressFor(port.peer, work_.outputView, work_.output), scalar_};
    lends &= greeting.input != Greeting::kNotLent && greeting.output != Greeting::kNotLent;
  }
  for (HostPort& port : lane_.ports) {
    if (!port.sends) continue;
    writeGreeting(fifo(port), lends ? greetings[port.peer] : Greeting{0, Greeting::kNotLent});
    ++*port.end.position;
  }
  phase_ = Phase::listening;
  // A rank that does not lend knows the outcome, and need not wait to be told.
  if (!lends) releaseGreetings(Phase::refused);
  return true;
}

bool ZeroCopy::listen() {
  bool allLend = true;
  for (HostPort& port : lane_.ports) {
    if (port.sends) continue;
    const std::optional<Greeting> greeting = readGreeting(fifo(port));
    if (greeting && greeting->input == Greeting::kNotLent) {
      releaseGreetings(Phase::refused);
      return true;
    }
    allLend &= greeting.has_value();
  }
  if (allLend) phase_ = Phase::working;
  return allLend;
}

void ZeroCopy::releaseGreetings(Phase next) {
  for (HostPort& port : lane_.ports) {
    if (!port.sends) fifo(port).release();
  }
  phase_ = next;
}

bool ZeroCopy::work() {
  markUse(1);
  const bool isLent = readGreetings();
  for (const uint64_t end = std::min(offset_ + kStretchBytes, end_); isLent && offset_ < end; offset_ += kPieceBytes) {
    const size_t bytes = std::min<uint64_t>(kPieceBytes, end - offset_);
    work_.roles.isAllToAll() ? exchange(offset_, bytes) : combine(offset_, bytes);
  }
  markUse(0);
  if (isLent && offset_ >= end_) releaseGreetings(Phase::returning);
  return isLent;
}

void ZeroCopy::markUse(uint64_t inUse) const {
  for (HostPort& port : lane_.ports) {
    if (!port.sends)
      wordOf(fifo(port).header(), kInUse)
          .store(inUse, inUse != 0 ? std::memory_order_seq_cst : std::memory_order_release);
  }
}

// Into the workshop, by rank. False if one has been withdrawn.
bool ZeroCopy::readGreetings() const {
  std::vector<Greeting>& greetings = workshop_.greetings;
  greetings[workshop_.rank] = {0, reinterpret_cast<uint64_t>(work_.input), reinterpret_cast<uint64_t>(work_.output),
                               scalar_};
  return std::ranges::all_of(lane_.ports, [&](HostPort& port) {
    if (port.sends) return true;
    const std::optional<Greeting> greeting = readGreeting(fifo(port));
    if (greeting) greetings[port.peer] = *greeting;
    return greeting.has_value();
  });
}

// A rank works on its own chunk of every rank's buffers.
void ZeroCopy::combine(uint64_t offset, size_t bytes) const {
  const auto [gives, from, to, collects] = work_.roles;
  const auto place = [&](uint64_t buffer, bool isOneChunk) {
    return reinterpret_cast<std::byte*>(buffer + (isOneChunk ? 0 : workshop_.rank * work_.chunkBytes) + offset);
  };
  const auto outputOf = [&](int rank) { return place(workshop_.greetings[rank].output, work_.outputIsOneChunk); };
  Reduction reduction = work_.reduction;
  const bool scales = reduction.scaling != Scaling::none;
  Spares& spares = workshop_.spares;
  spares.prepare(scales ? from.count : 0, kPieceBytes);
  std::vector<const std::byte*>& sources = workshop_.sources;
  sources.clear();
  for (int rank = from.first; from.contains(rank); ++rank) {
    const std::byte* data = place(workshop_.greetings[rank].input, work_.inputIsOneChunk);
    if (scales) {
      reduction.scalar = workshop_.greetings[rank].scalar;
      workshop_.reducer.scale(reduction, spares.source(sources.size()), data, bytes);
      data = spares.source(sources.size());
    }
    sources.push_back(data);
  }
  const std::byte* result = sources[0];
  if (sources.size() > 1) {
    std::byte* const home =
        bypassesCache(work_) ? spares.result() : outputOf(to.contains(workshop_.rank) ? workshop_.rank : to.first);
    workshop_.reducer.combine(reduction, home, sources, bytes);
    if (reduction.divisor != 1) workshop_.reducer.divide(reduction, home, home, bytes);
    result = home;
  }
  for (int rank = to.first; to.contains(rank); ++rank) copyToOutput(work_, outputOf(rank), result, bytes);
}

// In AlltoAll it fetches that chunk of every input.
void ZeroCopy::exchange(uint64_t offset, size_t bytes) const {
  for (int rank = 0; work_.roles.collects.contains(rank); ++rank) {
    const uint64_t block = workshop_.greetings[rank].input + workshop_.rank * work_.chunkBytes;
    copyToOutput(work_, work_.outputAt(rank, offset), reinterpret_cast<const std::byte*>(block + offset), bytes);
  }
}

// Acquire: the peers have finished with our buffers before the caller has them back.
bool ZeroCopy::awaitReturn() {
  for (const HostPort& port : lane_.ports) {
    if (port.sends && std::atomic_ref(*port.end.peerCount).load(std::memory_order_acquire) < *port.end.position)
      return false;
  }
  if (isFirstChannel_) logInfo(Subsystem::reg, "Rank {} ran a call with zero copy", workshop_.rank);
  phase_ = Phase::done;
  return true;
}

uint64_t* ZeroCopy::sentHeader(const HostPort& port) const {
  return port.end.receiveTurn(*port.end.position, workshop_.directFormat, Protocol::simple).header();
}

void ZeroCopy::withdraw() noexcept {
  if (phase_ != Phase::listening && phase_ != Phase::working && phase_ != Phase::returning) return;
  for (const HostPort& port : lane_.ports) {
    if (port.sends) wordOf(sentHeader(port), kSeal).store(0);
  }
  // A peer may have been killed or stopped in the middle of a stretch.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(400);
  Backoff backoff;
  for (const HostPort& port : lane_.ports) {
    while (port.sends && wordOf(sentHeader(port), kInUse).load() != 0 && std::chrono::steady_clock::now() < deadline)
      backoff.wait();
  }
  phase_ = Phase::done;
}

}  // namespace tutti
