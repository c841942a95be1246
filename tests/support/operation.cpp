#include "support/operation.h"

#include <algorithm>
#include <iomanip>

#include "support/check.h"
#include "support/watchdog.h"

namespace test {
namespace {

// ThreadSanitizer makes each byte about thirty times dearer, and a race shows in a short message as in a long one.
#ifdef __SANITIZE_THREAD__
constexpr size_t kLargeCountDivisor = 16;
#else
constexpr size_t kLargeCountDivisor = 1;
#endif
constexpr size_t kLargeCount = 10'000;

bool isOneOf(Kind kind, std::initializer_list<Kind> kinds) {
  return std::find(kinds.begin(), kinds.end(), kind) != kinds.end();
}

std::string describeDifference(ncclDataType_t type, const Bytes& actual, const Bytes& expected) {
  const size_t size = formatOf(type).size;
  const auto element = [&](const Bytes& bytes, size_t index) {
    return Bytes(bytes.data() + index * size, bytes.data() + (index + 1) * size);
  };
  const auto show = [&](const Bytes& bytes) {
    return bytes == Bytes(size, kPoison) ? "poison" : concat(std::setprecision(17), decodeAll(type, bytes)[0]);
  };
  const size_t first = (std::mismatch(actual.begin(), actual.end(), expected.begin()).first - actual.begin()) / size;
  const size_t last =
      (actual.rend() - std::mismatch(actual.rbegin(), actual.rend(), expected.rbegin()).first - 1) / size;
  return concat(" is wrong from element ", first, " to ", last, " of ", actual.size() / size, "; the first is ",
                show(element(actual, first)), ", not ", show(element(expected, first)));
}

ncclResult_t issueWithConfig(Kind kind, const Arguments& arguments) {
  const auto [send, recv, count, type, op, root, comm, stream, config] = arguments;
  switch (kind) {
    case Kind::AllReduce: return ncclAllReduceConfig(send, recv, count, type, op, comm, stream, config);
    case Kind::Reduce: return ncclReduceConfig(send, recv, count, type, op, root, comm, stream, config);
    case Kind::ReduceScatter: return ncclReduceScatterConfig(send, recv, count, type, op, comm, stream, config);
    case Kind::Broadcast: return ncclBroadcastConfig(send, recv, count, type, root, comm, stream, config);
    case Kind::Bcast: return ncclBroadcastConfig(recv, recv, count, type, root, comm, stream, config);
    case Kind::AllGather: return ncclAllGatherConfig(send, recv, count, type, comm, stream, config);
    case Kind::AlltoAll: return ncclAlltoAllConfig(send, recv, count, type, comm, stream, config);
    case Kind::Gather: return ncclGatherConfig(send, recv, count, type, root, comm, stream, config);
    case Kind::Scatter: return ncclScatterConfig(send, recv, count, type, root, comm, stream, config);
    default: fail("Send and Recv take no config");
  }
}

}  // namespace

const char* nameOf(Kind kind) {
  return std::array{"AllReduce", "Reduce", "ReduceScatter", "Broadcast", "Bcast", "AllGather",
                    "AlltoAll",  "Gather", "Scatter",       "Send",      "Recv"}[static_cast<int>(kind)];
}

bool reduces(Kind kind) { return isOneOf(kind, {Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter}); }

bool hasBlocks(Kind kind) {
  return isOneOf(kind, {Kind::ReduceScatter, Kind::AllGather, Kind::AlltoAll, Kind::Gather, Kind::Scatter});
}

ncclResult_t issue(Kind kind, const Arguments& arguments) {
  if (arguments.config) return issueWithConfig(kind, arguments);
  const auto [send, recv, count, type, op, root, comm, stream, config] = arguments;
  switch (kind) {
    case Kind::AllReduce: return ncclAllReduce(send, recv, count, type, op, comm, stream);
    case Kind::Reduce: return ncclReduce(send, recv, count, type, op, root, comm, stream);
    case Kind::ReduceScatter: return ncclReduceScatter(send, recv, count, type, op, comm, stream);
    case Kind::Broadcast: return ncclBroadcast(send, recv, count, type, root, comm, stream);
    case Kind::Bcast: return ncclBcast(recv, count, type, root, comm, stream);
    case Kind::AllGather: return ncclAllGather(send, recv, count, type, comm, stream);
    case Kind::AlltoAll: return ncclAlltoAll(send, recv, count, type, comm, stream);
    case Kind::Gather: return ncclGather(send, recv, count, type, root, comm, stream);
    case Kind::Scatter: return ncclScatter(send, recv, count, type, root, comm, stream);
    case Kind::Send: return ncclSend(send, count, type, root, comm, stream);
    case Kind::Recv: return ncclRecv(recv, count, type, root, comm, stream);
  }
  return ncclInternalError;
}

Operation::Operation(const Rank& rank, const Call& call) : rank_(rank), call_(call), stream_(rank.stream()) {
  if (call.count >= kLargeCount && !call.keepsCount) call_.count /= kLargeCountDivisor;
  if (call.kind == Kind::Bcast) call_.inPlace = true;
  if (isOneOf(call.kind, {Kind::AlltoAll, Kind::Send, Kind::Recv})) call_.inPlace = false;
  layOut();
  for (const Bytes& contents : initialContents()) {
    const size_t elements = call.unaligned ? (1 + 3 * rank.index + 5 * buffers_.size()) % 16 : 0;
    buffers_.emplace_back(*rank.workspace, contents, elements * formatOf(call.type).size);
  }
}

void Operation::layOut() {
  const Kind kind = call_.kind;
  const bool root = rank_.index == call_.root;
  const size_t block = call_.count * formatOf(call_.type).size;
  send_.used = kind != Kind::Recv && (root || !isOneOf(kind, {Kind::Broadcast, Kind::Bcast, Kind::Scatter}));
  recv_.used = kind != Kind::Send && (root || !isOneOf(kind, {Kind::Reduce, Kind::Gather}));
  const bool sendsBlocks = send_.used && isOneOf(kind, {Kind::ReduceScatter, Kind::AlltoAll, Kind::Scatter});
  const bool receivesBlocks = recv_.used && isOneOf(kind, {Kind::AllGather, Kind::AlltoAll, Kind::Gather});
  send_.size = kind == Kind::Recv ? 0 : block * (sendsBlocks ? rank_.size : 1);
  recv_.size = kind == Kind::Send ? 0 : block * (receivesBlocks ? rank_.size : 1);
  if (!call_.inPlace) {
    recv_.buffer = 1;
  } else if (sendsBlocks) {
    recv_.offset = rank_.index * block;
  } else if (receivesBlocks) {
    send_.offset = rank_.index * block;
  }
}

// The seed comes from what all ranks pass alike, so that no two different calls move the same data.
Dataset Operation::dataset() const {
  const bool pairwise = isOneOf(call_.kind, {Kind::Send, Kind::Recv});
  const int destination = call_.kind == Kind::Recv ? rank_.index : call_.root;
  const uint64_t seed = hash({call_.seed, call_.count, call_.type, call_.op, static_cast<uint64_t>(destination),
                              static_cast<uint64_t>(pairwise ? Kind::Send : call_.kind), call_.inPlace});
  return {call_.type, reduces(call_.kind) ? std::optional(call_.op) : std::nullopt, rank_.size, seed};
}

std::vector<Bytes> Operation::initialContents() const {
  std::vector<Bytes> contents;
  contents.emplace_back(call_.inPlace ? std::max(send_.size, recv_.size) : send_.size, kPoison);
  if (!call_.inPlace) contents.emplace_back(recv_.size, kPoison);
  if (send_.used) dataset().input(rank_.index, 0, std::span(contents[0]).subspan(send_.offset, send_.size));
  return contents;
}

void Operation::fillOutput(std::span<uint8_t> out) const {
  const Dataset data = dataset();
  const bool ownBlock = isOneOf(call_.kind, {Kind::ReduceScatter, Kind::Scatter, Kind::AlltoAll});
  const size_t first = ownBlock ? rank_.index * call_.count : 0;
  if (reduces(call_.kind)) return data.reduced(first, out);
  if (!isOneOf(call_.kind, {Kind::AllGather, Kind::Gather, Kind::AlltoAll})) return data.input(call_.root, first, out);
  const size_t block = out.size() / rank_.size;
  for (int from = 0; from < rank_.size; ++from) data.input(from, first, out.subspan(from * block, block));
}

void Operation::restage(uint64_t seed) {
  call_.seed = hash({call_.seed, seed});
  const std::vector<Bytes> contents = initialContents();
  for (size_t i = 0; i < contents.size(); ++i) buffers_[i].write(contents[i]);
}

void* Operation::pointer(const Region& region) const {
  return call_.nullIfUnused && !region.used ? nullptr : buffers_[region.buffer].data() + region.offset;
}

ncclResult_t Operation::issue(cudaStream_t stream, std::optional<ncclRedOp_t> op) {
  Watchdog::noteProgress(rank_.workspace->index(), "issuing " + describe());
  stream_ = stream;
  return test::issue(call_.kind, {pointer(send_), pointer(recv_), call_.count, call_.type, op.value_or(call_.op),
                                  call_.root, rank_.comm, stream, call_.config});
}

void Operation::check() const {
  std::vector<Bytes> expected = initialContents();
  if (recv_.used) fillOutput(std::span(expected[recv_.buffer]).subspan(recv_.offset, recv_.size));
  compare(expected);
}

void Operation::checkUntouched() const { compare(initialContents()); }

void Operation::compare(const std::vector<Bytes>& expected) const {
  const std::string description = describe();
  Watchdog::noteProgress(rank_.workspace->index(), "waiting for " + description);
  rank_.workspace->wait(stream_);
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string what = description + (i == recv_.buffer ? ": the output" : ": the input");
    const Bytes actual = buffers_[i].read(what.c_str());
    if (actual != expected[i]) fail(what + describeDifference(call_.type, actual, expected[i]));
  }
  Watchdog::noteProgress(rank_.workspace->index(), "done with " + description);
}

std::string Operation::describe() const {
  const char* op = std::array{" sum", " prod", " max", " min", " avg", " premulsum"}.at(call_.op);
  return concat(nameOf(call_.kind), " of ", call_.count, ' ', formatOf(call_.type).name, reduces(call_.kind) ? op : "",
                ", root or peer ", call_.root, call_.inPlace ? ", in place" : "", call_.unaligned ? ", unaligned" : "",
                ", on rank ", rank_.index, " of ", rank_.size);
}

void Batch::add(const Rank& rank, const Calls& calls) {
  for (const Call& call : calls) {
    operations_.emplace_back(rank, call);
    ranks_.push_back(rank);
  }
}

void Batch::restage(uint64_t seed) {
  for (Operation& operation : operations_) operation.restage(seed);
}

void Batch::issue(int whichStream) {
  for (size_t i = 0; i < operations_.size(); ++i) {
    REQUIRE(settle(operations_[i].issue(ranks_[i].stream(whichStream)), ranks_[i].comm));
  }
}

void Batch::check() const {
  for (const Operation& operation : operations_) operation.check();
}

void runEach(const Rank& rank, const Calls& calls) {
  for (const Call& call : calls) {
    Operation operation(rank, call);
    REQUIRE(settle(operation.issue(), rank.comm));
    operation.check();
  }
}

void runGrouped(const Rank& rank, const Calls& calls) {
  Batch batch(rank, calls);
  REQUIRE(settle(group([&] { batch.issue(); }), rank.comm));
  batch.check();
}

ncclResult_t group(const std::function<void()>& body) {
  REQUIRE(ncclGroupStart());
  try {
    body();
  } catch (...) {
    ncclSimInfo_t ignored = NCCL_SIM_INFO_INITIALIZER;
    ncclGroupSimulateEnd(&ignored);
    throw;
  }
  return ncclGroupEnd();
}

Calls oneOfEach(int ranks, size_t bytes) {
  Calls calls;
  const auto add = [&](Kind kind) {
    const size_t count = bytes / sizeof(float) / (hasBlocks(kind) ? ranks : 1) + 1;
    calls.push_back({.kind = kind, .count = count, .root = static_cast<int>(calls.size()) % ranks});
  };
  std::for_each(kCollectives.begin(), kCollectives.end(), add);
  std::for_each(kExchanges.begin(), kExchanges.end(), add);
  return calls;
}

Calls ringShift(const Rank& rank, size_t count) {
  return {{.kind = Kind::Send, .count = count, .root = rank.next()},
          {.kind = Kind::Recv, .count = count, .root = rank.previous()}};
}

}  // namespace test
