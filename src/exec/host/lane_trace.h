// What one lane of a work records for TUTTI_TRACE: each attempt that moved something, and the waits between.
#pragma once

#include <algorithm>

#include "exec/work.h"
#include "trace/trace.h"

namespace tutti {

class LaneTrace {
 public:
  static TraceRings addTracks(Trace& trace, int channels) {
    static_assert(kMaxLanes == 4);
    return trace.addTracks(channels, {"lane 0", "lane 1", "lane 2", "lane 3"}).rings;
  }

  LaneTrace(const TraceRings& rings, const Work& work, int channel, int lane)
      : rings_(rings), ring_(work.blockOf(channel) * kMaxLanes + lane), call_(static_cast<uint32_t>(work.signature)) {}

  // `attempt` says whether it moved anything, and so does this.
  template <class Attempt>
  bool record(Activity activity, int step, int chunk, size_t bytes, Attempt attempt) {
    const uint64_t begin = rings_ ? Trace::now() : 0;
    const bool moved = attempt();
    if (begin == 0) return moved;
    if (moved) {
      endWait(begin);
      rings_.add(ring_, {begin, Trace::now(), bytes, activity, call_, static_cast<uint16_t>(step),
                         static_cast<uint16_t>(chunk)});
    } else if (waitingSince_ == 0) {
      waitingSince_ = begin;
    }
    return moved;
  }

  // So that a call that hung until its abort shows where.
  void giveUp() { endWait(Trace::now()); }

 private:
  void endWait(uint64_t end) {
    if (waitingSince_ == 0) return;
    // The transfers of a group may share a track, on which nothing may overlap.
    const uint64_t begin = std::max(waitingSince_, rings_.at(ring_, rings_.counts[ring_] - 1).end);
    rings_.add(ring_, {begin, end, 0, Activity::wait, call_});
    waitingSince_ = 0;
  }

  const TraceRings& rings_;
  int ring_;
  uint32_t call_;
  uint64_t waitingSince_ = 0;
};

}  // namespace tutti
