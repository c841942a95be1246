// The records that executors and proxies write while a run is traced, and the ring buffers that hold them. Both CPU and
// GPU code include this file.
#pragma once

#include <cstdint>

#include "base/arithmetic.h"

namespace tutti {

enum class Activity : uint8_t {
  wait,      // For a peer's data, or for room in its FIFO.
  step,      // One slice of one step of a schedule.
  direct,    // One block's whole part in a call, in Direct's kernels.
  zeroCopy,  // On the host, a turn at the buffer exchange, or at working in the peers' buffers.
  // A proxy's pass over a FIFO. `step` counts the slots that it posted, and `chunk` those that it found complete.
  send,
  receive,
  call,  // The moment at which a call was planned.
};

struct alignas(16) TraceRecord {
  uint64_t begin;  // Nanoseconds by the writer's clock.
  uint64_t end;    // Zero in a record that was never written.
  uint64_t bytes : 56;
  Activity activity : 8;
  uint32_t call;  // The low half of its signature.
  uint16_t step;
  uint16_t chunk;
};

// An array of ring buffers, one for each track. A ring has one writer at a time, so a write needs no atomics. When it
// is full, the newest record overwrites the oldest.
struct TraceRings {
  TraceRecord* records = nullptr;
  // For each ring, the number of records written so far. The array is in the writer's own memory.
  uint32_t* counts = nullptr;
  uint32_t length = 0;  // The records in each ring, a power of two.

  TUTTI_HOST_DEVICE explicit operator bool() const { return records != nullptr; }
  TUTTI_HOST_DEVICE TraceRecord& at(int ring, uint32_t number) const {
    return records[ring * length + (number & (length - 1))];
  }
  void add(int ring, const TraceRecord& record) const { at(ring, counts[ring]++) = record; }
};

}  // namespace tutti
