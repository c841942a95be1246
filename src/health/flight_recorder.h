// What one rank has been asked to do lately, and whether it is getting on with it.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "exec/call.h"

namespace tutti {

// A *track* is a series of calls that must match another rank's one for one: the collectives, the Sends to one peer, or
// the Recvs from one.
using Track = int;
inline constexpr Track kCollectiveTrack = 0;
constexpr Track sendTrack(int peer) { return 1 + 2 * peer; }
constexpr Track receiveTrack(int peer) { return 2 + 2 * peer; }

struct RecordedCall {
  uint64_t number;  // On its track, from 1.
  uint64_t digest;  // Of the signatures on its track, up to and with its own.
  uint64_t blockBytes;
  uint32_t batch;  // The calls of one group share it.
  int32_t root;
  uint32_t op;
  uint16_t type;
  Collective collective;
  bool isCaptured;

  bool isTransfer() const { return collective == Collective::send || collective == Collective::recv; }
  Track track() const {
    return !isTransfer() ? kCollectiveTrack : collective == Collective::send ? sendTrack(root) : receiveTrack(root);
  }
  // Where the other ranks have its counterpart, if `caller` made this one.
  Track trackAtPeer(int caller) const {
    return !isTransfer() ? kCollectiveTrack : collective == Collective::send ? receiveTrack(caller) : sendTrack(caller);
  }
  bool involves(int rank) const { return !isTransfer() || root == rank; }

  friend auto wireFields(RecordedCall& self) {
    return std::tie(self.number, self.digest, self.blockBytes, self.batch, self.root, self.op, self.type,
                    self.collective, self.isCaptured);
  }
};
using RecordedCalls = std::vector<RecordedCall>;

// The thread that issues work writes, and any thread may read.
class FlightRecorder {
 public:
  static constexpr size_t kCapacity = 2048;

  FlightRecorder(int ranks, int rank);

  // Gives each collective its context. With `inOrder` that holds its number, so a rank that is a call ahead cannot pass
  // for one in step. Graphs rule that out on a GPU: they run in another order than they were recorded in.
  void stamp(std::span<Call> calls, bool inOrder) const;
  // Gives the number of the batch, which is never 0.
  uint32_t record(std::span<const Call> calls, bool isCaptured);

  // The issuing thread is at work on a batch from record() to noteEnd(). One that was given up never ends.
  void notePoll(bool isStuck) {
    const uint32_t stuck = progressCount_.load(std::memory_order_relaxed) | 1;
    progressCount_.store(isStuck ? stuck : stuck + 1, std::memory_order_relaxed);
  }
  void noteEnd() { isAtWork_.store(false, std::memory_order_relaxed); }

  bool isAtWork() const { return isAtWork_.load(std::memory_order_relaxed); }
  // It is odd while the thread is stuck, and changes with all progress.
  uint32_t progressCount() const { return progressCount_.load(std::memory_order_relaxed); }
  bool hasCaptured() const { return hasCaptured_; }
  uint32_t lastBatch() const;

  // The last call of each track that has any, however long ago.
  RecordedCalls latest() const;
  // Its number is 0 if the track has none.
  RecordedCall latestOn(Track track) const;

  // These know only the last kCapacity calls, and list the oldest first.
  std::optional<RecordedCall> find(Track track, uint64_t number) const;
  RecordedCalls callsOn(Track track) const;
  RecordedCalls callsOfBatch(uint32_t batch) const;
  RecordedCalls recent(size_t most) const;

 private:
  template <class Wanted>
  RecordedCalls select(size_t most, Wanted wanted) const;

  const int rank_;
  mutable std::mutex mutex_;
  RecordedCalls ring_;
  RecordedCalls latest_;  // By track.
  uint64_t recorded_ = 0;
  uint32_t lastBatch_ = 0;
  std::atomic<uint32_t> progressCount_ = 0;
  std::atomic<bool> isAtWork_ = false;
  std::atomic<bool> hasCaptured_ = false;
};

}  // namespace tutti
