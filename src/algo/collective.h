// The operations that move data, and how each one's buffers divide into chunks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tutti {

enum class Collective : uint8_t {
  broadcast,
  reduce,
  allGather,
  reduceScatter,
  allReduce,
  allToAll,
  gather,
  scatter,
  send,
  recv,
};

// How much of the message a buffer holds. A call's `count` is the length of one block.
enum class Extent : uint8_t {
  oneBlock,
  blockPerRank,
};

// Which ranks have a buffer at all.
enum class Holders : uint8_t { all, root, none };

struct BufferShape {
  Extent extent;
  Holders holders;

  bool heldBy(int rank, int root) const {
    return holders == Holders::all || (holders == Holders::root && rank == root);
  }
  int blocks(int ranks) const { return extent == Extent::blockPerRank ? ranks : 1; }
};

struct CollectiveInfo {
  const char* name;
  BufferShape input;
  BufferShape output;
  bool reduces;
  bool rooted;
  bool pairwise;  // Each block has one sender and one receiver, so plain transfers can serve it.

  // If so, a schedule's chunks are the blocks. If not, a schedule cuts the one block into as many as it likes.
  bool chunksAreBlocks() const { return input.extent == Extent::blockPerRank || output.extent == Extent::blockPerRank; }
  // Of the larger buffer.
  int blocks(int ranks) const { return chunksAreBlocks() ? ranks : 1; }
  // AlltoAll is the one whose buffers may not overlap.
  bool hasInPlaceForm() const { return input.extent == Extent::oneBlock || output.extent == Extent::oneBlock; }
};

inline constexpr auto kCollectives = [] {
  constexpr BufferShape one{Extent::oneBlock, Holders::all};
  constexpr BufferShape many{Extent::blockPerRank, Holders::all};
  constexpr BufferShape oneAtRoot{Extent::oneBlock, Holders::root};
  constexpr BufferShape manyAtRoot{Extent::blockPerRank, Holders::root};
  constexpr BufferShape none{Extent::oneBlock, Holders::none};
  return std::to_array<CollectiveInfo>({
      {.name = "Broadcast", .input = oneAtRoot, .output = one, .rooted = true},
      {.name = "Reduce", .input = one, .output = oneAtRoot, .reduces = true, .rooted = true},
      {.name = "AllGather", .input = one, .output = many},
      {.name = "ReduceScatter", .input = many, .output = one, .reduces = true},
      {.name = "AllReduce", .input = one, .output = one, .reduces = true},
      {.name = "AlltoAll", .input = many, .output = many, .pairwise = true},
      {.name = "Gather", .input = one, .output = manyAtRoot, .rooted = true, .pairwise = true},
      {.name = "Scatter", .input = manyAtRoot, .output = one, .rooted = true, .pairwise = true},
      {.name = "Send", .input = one, .output = none, .pairwise = true},
      {.name = "Recv", .input = none, .output = one, .pairwise = true},
  });
}();

constexpr const CollectiveInfo& info(Collective collective) { return kCollectives[static_cast<int>(collective)]; }

// Any case.
std::optional<Collective> collectiveNamed(std::string_view name);

}  // namespace tutti
