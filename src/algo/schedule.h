// An algorithm as data: what one rank does, step by step, on one channel.
//
// A call's data is cut into *chunks*. A *step* handles a range of chunks: for each of them it reads its sources,
// reduces them in the order listed, and writes the result to every destination. Whatever a step sends to one peer is
// one *message*. A *lane* is a list of steps that run in order, and a rank's lanes run at the same time.
//
// Executors repeat a schedule over successive *slices* of the chunks until the call is done. Scratch memory therefore
// holds only the slices that are under way, however large the call is.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "algo/collective.h"
#include "base/arithmetic.h"

namespace tutti {

// `count` chunks, as in MPI_Type_vector: runs of `run` neighbours, whose starts are `stride` apart. The numbers wrap
// round at the ends of the buffer, and the stride may be negative.
struct ChunkRange {
  int32_t first = 0;
  int32_t count = 1;
  int32_t stride = 1;
  int32_t run = 1;

  TUTTI_HOST_DEVICE int at(int index, int bufferChunks) const {
    // A GPU divides slowly, and most ranges need no division.
    const int chunk = first + (run == 1 ? index * stride : index / run * stride + index % run);
    if (chunk < -bufferChunks || chunk >= 2 * bufferChunks) return wrap(chunk, bufferChunks);
    if (chunk < 0) return chunk + bufferChunks;
    return chunk < bufferChunks ? chunk : chunk - bufferChunks;
  }
  bool operator==(const ChunkRange&) const = default;
};

// Where a step reads or writes: a buffer, or the FIFO from or to a peer or another lane of the same rank.
struct Place {
  enum class Kind : uint8_t { input, output, scratch, peer, lane };

  Kind kind;
  int index = -1;  // The peer's rank, or the lane's number.
  // Where in the buffer the step's chunks lie, if not under their own numbers. In a buffer of one chunk, such as
  // AllGather's input, every number means that chunk.
  std::optional<ChunkRange> range;

  bool isPeer() const { return kind == Kind::peer; }
  bool isFifo() const { return kind == Kind::peer || kind == Kind::lane; }
  Place at(ChunkRange chunks) const { return {kind, index, chunks}; }
  bool operator==(const Place&) const = default;
};

inline constexpr Place input{Place::Kind::input};
inline constexpr Place output{Place::Kind::output};
inline constexpr Place scratch{Place::Kind::scratch};
constexpr Place peer(int rank) { return {Place::Kind::peer, rank}; }
constexpr Place otherLane(int lane) { return {Place::Kind::lane, lane}; }

struct Step {
  ChunkRange chunks;
  std::vector<Place> sources;
  std::vector<Place> destinations;
  // This step adds the last contribution, so an average is divided here.
  bool completesReduction = false;

  // Each takes places, and lists of places.
  template <class... Places>
  Step& from(const Places&... places) {
    (append(sources, places), ...);
    return *this;
  }
  template <class... Places>
  Step& to(const Places&... places) {
    (append(destinations, places), ...);
    return *this;
  }
  Step& complete(bool completes = true) {
    completesReduction = completes;
    return *this;
  }

  const ChunkRange& rangeIn(const Place& buffer) const { return buffer.range ? *buffer.range : chunks; }

  // Calls visit(place, isDestination) for the sources and then for the destinations.
  template <class Visit>
  void forEachOperand(Visit visit) const {
    for (const Place& place : sources) visit(place, false);
    for (const Place& place : destinations) visit(place, true);
  }

 private:
  static void append(std::vector<Place>& list, const Place& place) { list.push_back(place); }
  static void append(std::vector<Place>& list, const std::vector<Place>& places) {
    list.insert(list.end(), places.begin(), places.end());
  }
};

struct Lane {
  std::vector<Step> steps;

  Step& step(ChunkRange chunks) { return steps.emplace_back(Step{chunks}); }
  Step& step(int chunk) { return step(ChunkRange{chunk}); }
};

// How a step adds three or more floats that are narrower than fp32.
enum class SumWidth : uint8_t {
  element,  // It rounds to the element type after each addition.
  fp32,     // It adds in fp32, and rounds once.
};

// What all ranks and channels of one algorithm have in common.
struct ScheduleForm {
  int chunks = 1;
  int scratchChunks = 0;
  int widestMessage = 1;  // In chunks. Slices are made short enough for it to fit one slot of a FIFO.
  SumWidth sums = SumWidth::element;

  bool operator==(const ScheduleForm&) const = default;
};

// All ranks have the same number of lanes. A lane may be empty.
struct Schedule {
  ScheduleForm form;
  std::vector<Lane> lanes;

  template <class Visit>
  void forEachStep(Visit visit) const {
    for (const Lane& lane : lanes) {
      for (const Step& step : lane.steps) visit(step);
    }
  }
};

// A schedule must finish even if no FIFO holds more than this many of its messages.
inline constexpr int kMessagesPerFifo = 2;

// One schedule for each rank.
using RankSchedules = std::vector<Schedule>;

// All that the ranks of a job do for one collective.
struct JobSchedule {
  std::string name;
  Collective collective;
  int root;                             // Zero if the collective has none.
  std::vector<RankSchedules> variants;  // Channel c runs variants[c % variants.size()]. There is at least one.

  int size() const { return static_cast<int>(variants[0].size()); }
  const ScheduleForm& form() const { return variants[0][0].form; }
  // "AllReduce on 4 ranks", or "Reduce on 4 ranks with root 1".
  std::string purpose() const;
};

// The most chunks that any step of these schedules passes through a FIFO, and at least 1.
int widestMessageOf(const RankSchedules& schedules);

// Numbers the chunks of one rank's three buffers as *cells* of one memory. In place, the input and the output overlap
// as the collective defines, and then two of their chunks can be the same cell.
class MemoryCells {
 public:
  MemoryCells(Collective collective, const ScheduleForm& form, int rank, int root, bool inPlace);

  int size() const { return size_; }
  // Zero if the rank lacks the buffer.
  int chunksIn(Place::Kind buffer) const { return chunks_[static_cast<int>(buffer)]; }
  int cell(Place::Kind buffer, int chunk) const { return starts_[static_cast<int>(buffer)] + chunk; }
  // The cell that holds the step's chunk number `index` in a buffer.
  int cell(const Step& step, const Place& buffer, int index) const {
    return cell(buffer.kind, step.rangeIn(buffer).at(index, chunksIn(buffer.kind)));
  }

 private:
  std::array<int, 3> chunks_;
  std::array<int, 3> starts_;
  int size_;
};

}  // namespace tutti
