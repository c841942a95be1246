// One rank's part in a data call: guarded buffers, seeded inputs, and a check of every byte afterwards.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "support/buffer.h"
#include "support/rank.h"
#include "support/reference.h"

namespace test {

enum class Kind {
  AllReduce,
  Reduce,
  ReduceScatter,
  Broadcast,
  Bcast,
  AllGather,
  AlltoAll,
  Gather,
  Scatter,
  Send,
  Recv
};

inline constexpr std::array kReductions{Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter};
inline constexpr std::array kCollectives{Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter,
                                         Kind::Broadcast, Kind::Bcast,  Kind::AllGather};
inline constexpr std::array kExchanges{Kind::AlltoAll, Kind::Gather, Kind::Scatter};

const char* nameOf(Kind kind);
bool reduces(Kind kind);
// Whether one of the buffers holds `count` elements for each rank.
bool hasBlocks(Kind kind);

// The arguments of a data call, of which each function takes those that it has.
struct Arguments {
  void* send;
  void* recv;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int root;
  ncclComm_t comm;
  cudaStream_t stream;
  const ncclCollConfig_t* config = nullptr;  // with one, the call goes to the function's Config twin
};

ncclResult_t issue(Kind kind, const Arguments& arguments);

// What the ranks do together, with the buffers left open.
struct Call {
  Kind kind = Kind::AllReduce;
  size_t count = 1000;
  ncclDataType_t type = ncclFloat32;
  ncclRedOp_t op = ncclSum;
  int root = 0;  // for Send and Recv, the peer
  bool inPlace = false;
  bool unaligned = false;     // pointers aligned to an element only, differently on each rank
  bool nullIfUnused = false;  // null for a buffer that matters only on the root
  uint64_t seed = 0;          // tells apart calls that are otherwise equal
  bool keepsCount = false;    // even under ThreadSanitizer, which otherwise gets shorter messages
  const ncclCollConfig_t* config = nullptr;
};

using Calls = std::vector<Call>;

class Operation {
 public:
  // Uploads the input and poisons the output.
  Operation(const Rank& rank, const Call& call);

  // Does so again in the same buffers, with other data.
  void restage(uint64_t seed);

  // `op` is the operator to pass when the call's is kPreMulSum.
  ncclResult_t issue(cudaStream_t stream, std::optional<ncclRedOp_t> op = {});
  ncclResult_t issue() { return issue(rank_.stream()); }

  // Each waits for the stream, then ends the test at any byte of the input, output or guards that is not as it should
  // be.
  void check() const;
  void checkUntouched() const;

  const Buffer& sendBuffer() const { return buffers_.front(); }
  const Buffer& recvBuffer() const { return buffers_.back(); }

 private:
  // Where the input or the output lies, in bytes.
  struct Region {
    size_t buffer = 0;
    size_t offset = 0;
    size_t size = 0;
    bool used = true;
  };

  void layOut();
  Dataset dataset() const;
  std::vector<Bytes> initialContents() const;
  void fillOutput(std::span<uint8_t> out) const;
  void compare(const std::vector<Bytes>& expected) const;
  void* pointer(const Region& region) const;
  std::string describe() const;

  Rank rank_;
  Call call_;
  Region send_;
  Region recv_;
  std::deque<Buffer> buffers_;
  cudaStream_t stream_;
};

// Operations that are staged before any is issued, and checked after all have been.
class Batch {
 public:
  Batch() = default;
  Batch(const Rank& rank, const Calls& calls) { add(rank, calls); }

  void add(const Rank& rank, const Calls& calls);
  void restage(uint64_t seed);
  void issue(int whichStream = 0);
  void check() const;

  Operation& operator[](size_t index) { return operations_.at(index); }

 private:
  std::deque<Operation> operations_;
  std::vector<Rank> ranks_;
};

// Stage, issue and check: each call before the next begins, or all in one group.
void runEach(const Rank& rank, const Calls& calls);
void runGrouped(const Rank& rank, const Calls& calls);

// Ends the group even when `body` throws, so that a failure does not leak into the next test.
ncclResult_t group(const std::function<void()>& body);

// Every collective and exchange once, with about `bytes` in its larger buffer.
Calls oneOfEach(int ranks, size_t bytes);
// A Send to the next rank and a Recv from the one before, which belong in a group.
Calls ringShift(const Rank& rank, size_t count);

}  // namespace test
