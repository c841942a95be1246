// The flight recorder keeps one rank's most recent calls, and notes whether the thread that issues them is making
// progress. The health monitor reads it to compare calls between ranks and to explain a stall.
//
// A *batch* is the calls of one group on one communicator. Calls are numbered in the order in which they run. That is
// the order of issue, until the communicator is captured in a CUDA graph, which may be replayed at any time. Batches
// are then *deferred*: each is recorded when the executor's start log shows that it has begun, a graph's once a replay.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "exec/call.h"
#include "exec/executor.h"

namespace tutti {

// A *track* is a series of calls that must match another rank's one for one: the collectives, the Sends to one peer, or
// the Recvs from one.
using Track = int;
inline constexpr Track kCollectiveTrack = 0;
constexpr Track sendTrack(int peer) { return 1 + 2 * peer; }
constexpr Track receiveTrack(int peer) { return 2 + 2 * peer; }

struct RecordedCall {
  uint64_t number;  // Its position on its track, counted from 1.
  uint64_t digest;  // A hash of the arguments of this call and of all earlier ones on its track.
  uint64_t blockBytes;
  uint32_t batch;
  int32_t root;  // For Send and Recv, the peer.
  uint32_t op;
  uint32_t layout;  // See Call.
  uint16_t type;
  Collective collective;
  bool isCaptured;

  bool isEmpty() const { return blockBytes == 0; }
  bool isTransfer() const { return collective == Collective::send || collective == Collective::recv; }
  Track track() const {
    if (!isTransfer()) return kCollectiveTrack;
    return collective == Collective::send ? sendTrack(root) : receiveTrack(root);
  }
  // The track on which the other ranks record the matching call, given that rank `caller` made this one.
  Track trackAtPeer(int caller) const {
    if (!isTransfer()) return kCollectiveTrack;
    return collective == Collective::send ? receiveTrack(caller) : sendTrack(caller);
  }
  bool involves(int rank) const { return !isTransfer() || root == rank; }

  uint64_t arguments() const {
    return Call{.collective = collective,
                .blockBytes = blockBytes,
                .root = root,
                .type = static_cast<ncclDataType_t>(type),
                .op = static_cast<ncclRedOp_t>(op)}
        .arguments();
  }

  friend auto wireFields(RecordedCall& self) {
    return std::tie(self.number, self.digest, self.blockBytes, self.batch, self.root, self.op, self.layout, self.type,
                    self.collective, self.isCaptured);
  }
};
using RecordedCalls = std::vector<RecordedCall>;

// Any thread may use it, but only one issues calls.
class FlightRecorder {
 public:
  static constexpr size_t kCapacity = 2048;
  // Nobody tells it that a graph has been destroyed. It keeps the most recently used, up to at least this many calls.
  static constexpr size_t kCapturedCallsKept = 65536;

  FlightRecorder(int ranks, int rank, std::shared_ptr<ExecutorStatus> status);

  // Sets each collective's `context`, which goes into the call tag that its slots carry. It includes the call's number,
  // so data of an equal but later call cannot be taken for this one's. On a GPU that is only the number within the
  // batch, to which the kernel adds.
  void stamp(std::span<Call> calls, Backend backend) const;
  // Records or defers the calls as one batch, whose number is never 0. `graph` is the one being captured, if any.
  BatchInfo record(std::span<const Call> calls, StartId graph = kNoStart);
  // Records the deferred batches that have begun. It must be called now and then while any are deferred.
  void catchUp();
  bool isDeferring() const;

  // The issuing thread is *at work* from record() until noteEnd(), which it does not call for a batch that failed. In
  // between it calls notePoll() after each poll of its executor.
  void notePoll(bool isStuck) {
    const uint32_t stuck = progressCount_.load(std::memory_order_relaxed) | 1;
    progressCount_.store(isStuck ? stuck : stuck + 1, std::memory_order_relaxed);
  }
  void noteEnd() { isAtWork_.store(false, std::memory_order_relaxed); }

  bool isAtWork() const { return isAtWork_.load(std::memory_order_relaxed); }
  // This counter is odd while the thread is stuck, and changes whenever the thread makes progress.
  uint32_t progressCount() const { return progressCount_.load(std::memory_order_relaxed); }
  // Whether the start log has overflowed, or has named a forgotten graph. The numbers then mean nothing any more.
  bool hasLostCount() const { return hasLostCount_; }
  uint32_t lastBatch() const;
  // It changes whenever a batch is issued or a call is recorded.
  uint64_t activity() const;

  // The last call of each track that has had one, however long ago that was.
  RecordedCalls latest() const;
  // The last call of `track`. Its number is 0 if there has been none.
  RecordedCall latestOn(Track track) const;

  // These search only the last kCapacity calls, or as many as the longest batch or graph had, and list the oldest
  // first.
  std::optional<RecordedCall> find(Track track, uint64_t number) const;
  RecordedCalls callsOn(Track track) const;
  RecordedCalls callsOfBatch(uint32_t batch) const;
  RecordedCalls recent(size_t most) const;

 private:
  struct CapturedGraph {
    RecordedCalls calls;  // With the numbers of the latest replay.
    uint64_t lastUse = 0;
  };

  RecordedCall entryFor(const Call& call, bool isCaptured) const;
  void append(std::span<RecordedCall> calls);
  RecordedCalls& callsOfCapture(StartId graph);
  void forgetUnusedGraphs();
  void readStartLog();
  bool recordStart(StartId start);

  template <class Wanted>
  RecordedCalls select(size_t most, Wanted wanted) const;

  const int rank_;
  mutable std::mutex mutex_;
  const std::shared_ptr<ExecutorStatus> status_;
  RecordedCalls ring_;
  size_t capacity_ = kCapacity;
  size_t next_ = 0;       // Where in the ring the next call goes.
  RecordedCalls latest_;  // By track.
  uint64_t recorded_ = 0;
  uint32_t lastBatch_ = 0;
  std::map<StartId, CapturedGraph> graphs_;
  uint64_t graphUses_ = 0;
  size_t capturedSinceForgetting_ = 0;
  RecordedCalls queued_;  // The calls outside graphs, of which those from firstQueued_ on have yet to be recorded.
  size_t firstQueued_ = 0;
  uint32_t startsRead_ = 0;
  std::atomic<uint32_t> progressCount_ = 0;
  std::atomic<bool> isAtWork_ = false;
  std::atomic<bool> hasLostCount_ = false;
};

}  // namespace tutti
