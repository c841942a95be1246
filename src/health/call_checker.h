// Finds out whether this rank's calls match its peers', at no cost to the calls themselves.
//
// Now and then a rank sends a peer its *mark*: the last call of a track, whose digest stands for all before it. The one
// that is ahead compares. If the digests differ, it sends all that it has of the track, and the other finds the first
// call that differs. Marks of collectives go to the neighbours in the control tree. Those of transfers, of which there
// may be one for every rank, go only when asked for or when this rank has nothing better to do.
#pragma once

#include <map>

#include "bootstrap/control_plane.h"
#include "health/io.h"
#include "health/rank_status.h"

namespace tutti {

struct Mismatch {
  uint64_t collective;  // Its number, or 0 for a transfer.
  bool involvesGraphs;  // If so, the two may yet run the same calls, having only captured differently.
  std::string text;     // As the two ranks see it.
};

class CallChecker {
 public:
  CallChecker(const ControlPlane& plane, HealthIo& io, const FlightRecorder& recorder, uint32_t tag);

  // Compares what was ahead of us, and sends the marks that are new.
  void exchange(bool withAllTransfers);
  void onMessage(int peer, std::string_view message);
  void onExitNotice(int peer, const RankStatus& status);

  // The first that was found.
  const std::optional<Mismatch>& mismatch() const { return mismatch_; }

 private:
  struct PeerCalls {
    RecordedCalls calls;
    bool isHistory = false;  // Otherwise it is a mark.
    bool hasCaptured = false;

    friend auto wireFields(PeerCalls& self) { return std::tie(self.calls, self.isHistory, self.hasCaptured); }
  };
  // What passes between a track of ours and one peer.
  struct Comparison {
    uint64_t lastSent = 0;
    PeerCalls unchecked;
    bool hasSentHistory = false;
  };
  using Key = std::pair<Track, int>;

  void sendCheckpoint(const Key& key, Comparison& comparison);
  void check(const Key& key, Comparison& comparison);
  void findFirstDifference(const Key& key, const PeerCalls& theirs);
  void send(int peer, bool isHistory, const RecordedCalls& calls);

  const ControlPlane& plane_;
  HealthIo& io_;
  const FlightRecorder& recorder_;
  uint32_t tag_;
  std::map<Key, Comparison> comparisons_;
  std::optional<Mismatch> mismatch_;
};

}  // namespace tutti
