#include "perf/collective.h"

#include <algorithm>
#include <bit>

namespace tutti::perf {
namespace {

constexpr DataType kDataTypes[] = {
    {"int8", ncclInt8, {1, true}},
    {"uint8", ncclUint8, {1, false}},
    {"int32", ncclInt32, {4, true}},
    {"uint32", ncclUint32, {4, false}},
    {"int64", ncclInt64, {8, true}},
    {"uint64", ncclUint64, {8, false}},
    {"half", ncclFloat16, {2, true, 11, -14}},
    {"float", ncclFloat32, {4, true, 24, -126}},
    {"double", ncclFloat64, {8, true, 53, -1022}},
    {"bfloat16", ncclBfloat16, {2, true, 8, -126}},
    {"f8e4m3", ncclFloat8e4m3, {1, true, 4, -6}},
    {"f8e5m2", ncclFloat8e5m2, {1, true, 3, -14}},
};

constexpr Operator kOperators[] = {
    {"sum", ncclSum, Reduction::sum}, {"prod", ncclProd, Reduction::prod}, {"max", ncclMax, Reduction::max},
    {"min", ncclMin, Reduction::min}, {"avg", ncclAvg, Reduction::avg},    {"mulsum", ncclSum, Reduction::mulsum},
};

double whole(double /*ranks*/) { return 1; }
double othersShare(double ranks) { return (ranks - 1) / ranks; }
double othersShareTwice(double ranks) { return 2 * othersShare(ranks); }

void allReduce(const Library& nccl, const Call& c) {
  nccl.call(nccl.allReduce, c.send, c.recv, c.count, c.type, c.op, c.comm, c.stream);
}
void allGather(const Library& nccl, const Call& c) {
  nccl.call(nccl.allGather, c.send, c.recv, c.count, c.type, c.comm, c.stream);
}
void reduceScatter(const Library& nccl, const Call& c) {
  nccl.call(nccl.reduceScatter, c.send, c.recv, c.count, c.type, c.op, c.comm, c.stream);
}
void broadcast(const Library& nccl, const Call& c) {
  nccl.call(nccl.broadcast, c.send, c.recv, c.count, c.type, c.root, c.comm, c.stream);
}
void reduce(const Library& nccl, const Call& c) {
  nccl.call(nccl.reduce, c.send, c.recv, c.count, c.type, c.op, c.root, c.comm, c.stream);
}
void alltoAll(const Library& nccl, const Call& c) {
  nccl.call(nccl.alltoAll, c.send, c.recv, c.count, c.type, c.comm, c.stream);
}
void gather(const Library& nccl, const Call& c) {
  nccl.call(nccl.gather, c.send, c.recv, c.count, c.type, c.root, c.comm, c.stream);
}
void scatter(const Library& nccl, const Call& c) {
  nccl.call(nccl.scatter, c.send, c.recv, c.count, c.type, c.root, c.comm, c.stream);
}
void sendRecv(const Library& nccl, const Call& c) {
  nccl.call(nccl.groupStart);
  nccl.call(nccl.send, c.send, c.count, c.type, (c.rank + 1) % c.ranks, c.comm, c.stream);
  nccl.call(nccl.recv, c.recv, c.count, c.type, (c.rank + c.ranks - 1) % c.ranks, c.comm, c.stream);
  nccl.call(nccl.groupEnd);
}

void exchange(const Library& nccl, const Call& c, int peer, const void* from, size_t sent, size_t block,
              size_t received) {
  nccl.call(nccl.send, from, sent, c.type, peer, c.comm, c.stream);
  nccl.call(nccl.recv, static_cast<std::byte*>(c.recv) + block * c.count * c.elementBytes, received, c.type, peer,
            c.comm, c.stream);
}

// An AllGather by recursive doubling. Stage 0 copies the rank's own block, and each later one doubles what it has.
int hypercubeStages(int ranks) { return static_cast<int>(std::bit_width(static_cast<unsigned>(ranks))); }
double hypercubeShare(int ranks) { return othersShare(ranks); }
void hypercube(const Library& nccl, const Call& c) {
  const int blocks = 1 << std::max(c.stage - 1, 0);
  const int peer = c.stage == 0 ? c.rank : c.rank ^ blocks;
  const void* const held = static_cast<std::byte*>(c.recv) + (c.rank & -blocks) * c.count * c.elementBytes;
  nccl.call(nccl.groupStart);
  exchange(nccl, c, peer, c.stage == 0 ? c.send : held, blocks * c.count, peer & -blocks, blocks * c.count);
  nccl.call(nccl.groupEnd);
}

// Each pair has from one to four quarters of its block. Even ranks send more than odd ones.
size_t unevenElements(size_t count, int from, int to) { return count - count * ((from + 2 * to) % 4) / 4; }
double busiestShare(int ranks) {
  size_t quarters = 0;
  for (int to = 0; to < ranks; ++to) quarters += unevenElements(4, 0, to);
  size_t received = 0;
  for (int from = 0; from < ranks; ++from) received += unevenElements(4, from, 0);
  return static_cast<double>(std::max(quarters, received)) / (4.0 * ranks);
}
void alltoAllV(const Library& nccl, const Call& c) {
  nccl.call(nccl.groupStart);
  for (int peer = 0; peer < c.ranks; ++peer) {
    exchange(nccl, c, peer, static_cast<const std::byte*>(c.send) + peer * c.count * c.elementBytes,
             unevenElements(c.count, c.rank, peer), peer, unevenElements(c.count, peer, c.rank));
  }
  nccl.call(nccl.groupEnd);
}

using Source = Collective::Source;

// clang-format off
constexpr Collective kCollectives[] = {
    // name            function         source                splits only root in place  bus factor
    {"all_reduce",     "AllReduce",     Source::reduction,    false, false,    true,     othersShareTwice, allReduce},
    {"all_gather",     "AllGather",     Source::everyRank,    false, false,    true,     othersShare, allGather},
    {"reduce_scatter", "ReduceScatter", Source::reduction,    true,  false,    true,     othersShare, reduceScatter},
    {"broadcast",      "Broadcast",     Source::root,         false, false,    true,     whole,       broadcast},
    {"reduce",         "Reduce",        Source::reduction,    false, true,     true,     whole,       reduce},
    {"alltoall",       "AlltoAll",      Source::everyRank,    true,  false,    false,    othersShare, alltoAll},
    {"sendrecv",       "Send",          Source::previousRank, false, false,    false,    whole,       sendRecv},
    {"gather",         "Gather",        Source::everyRank,    false, true,     true,     othersShare, gather},
    {"scatter",        "Scatter",       Source::root,         true,  false,    true,     othersShare, scatter},
    {"hypercube",      "Send",          Source::everyRank,    false, false,    true,     whole,       hypercube,
     hypercubeStages, nullptr, hypercubeShare},
    {"alltoallv",      "Send",          Source::everyRank,    true,  false,    false,    othersShare, alltoAllV,
     nullptr, unevenElements, busiestShare},
};
// clang-format on

}  // namespace

std::span<const DataType> dataTypes() { return kDataTypes; }
std::span<const Operator> operators() { return kOperators; }
std::span<const Collective> collectives() { return std::span(kCollectives).first(std::size(kCollectives) - 2); }
std::span<const Collective> collectivesOfPerf() { return kCollectives; }

}  // namespace tutti::perf
