// Checks in the background that this rank's calls match those of its peers, at no cost to the calls themselves.
//
// From time to time a rank sends a peer a *checkpoint*: the last call of a track (see flight_recorder.h), whose digest
// covers all the calls before it. The peer compares digests once it has made that call too. If they differ, it sends
// back its *history*, which is all that it has recorded of the track, and the first rank finds in that the first call
// that differs.
//
// Checkpoints of collectives go to the parent and the children in the control plane's tree. A rank may have Send and
// Recv tracks for every peer, so it sends their checkpoints only in reply, or when it is stuck or has become idle.
#pragma once

#include <map>

#include "bootstrap/control_plane.h"
#include "health/io.h"
#include "health/rank_status.h"

namespace tutti {

struct Mismatch {
  uint64_t collective;  // The number of the collective, or 0 for a Send and its Recv.
  std::string text;     // A description that names only the two ranks that compared their calls.
};

class CallChecker {
 public:
  CallChecker(const ControlPlane& plane, HealthIo& io, const FlightRecorder& recorder, uint32_t tag);

  // Sends the checkpoints that have changed, and compares those of the peers that this rank has now caught up with.
  void exchange(bool withAllTransfers);
  // These compare the calls in a peer's message, or in its exit notice.
  void onMessage(int peer, std::string_view message);
  void onExitNotice(int peer, const RankStatus& status);

  // The first mismatch that was found.
  const std::optional<Mismatch>& mismatch() const { return mismatch_; }

 private:
  struct PeerCalls {
    RecordedCalls calls;
    bool isHistory = false;  // Otherwise it is a checkpoint.

    friend auto wireFields(PeerCalls& self) { return std::tie(self.calls, self.isHistory); }
  };
  // The state of the comparison of one of our tracks with one peer.
  struct Comparison {
    uint64_t lastSent = 0;  // The number of the call in our last checkpoint.
    PeerCalls unchecked;
    bool hasSentHistory = false;
  };
  using Key = std::pair<Track, int>;  // Our track, and the peer.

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
