// The entry points that move data, and groups.
#include "api/entry.h"
#include "base/log.h"
#include "comm/call_config.h"
#include "comm/communicator.h"
#include "comm/enqueue/group.h"
#include "comm/handles.h"
#include "comm/user_memory.h"

using namespace tutti;

namespace {

struct Arguments {
  const void* send;
  void* recv;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;  // It stays so for a call that reduces nothing.
  int root = 0;              // For Send and Recv, the peer.
  ncclComm_t comm;
  cudaStream_t stream;
  const ncclCollConfig_t* config = nullptr;
};

void checkPointer(const void* buffer, const char* name, const Call& call) {
  if (reinterpret_cast<uintptr_t>(notNull(buffer, name)) % call.reduction.elementBytes != 0) {
    throw Error(ncclInvalidArgument, fmt::format("{} {} is not aligned to its {}-byte elements.", name, buffer,
                                                 call.reduction.elementBytes));
  }
}

ncclResult_t checkAndIssue(Collective collective, const Arguments& given) {
  CommunicatorPtr communicator = findCommunicator(given.comm);
  setLogDevice(communicator->device()->info().ordinal);
  communicator->requireAbleToWork();
  const int ranks = communicator->ranks();
  const CollectiveInfo& about = info(collective);
  Call call{.collective = collective,
            .input = static_cast<const std::byte*>(given.send),
            .output = static_cast<std::byte*>(given.recv),
            .blockBytes = checkedBytes(given.count, given.type, about.chunksAreBlocks() ? ranks : 1),
            .root = given.root,
            .stream = given.stream,
            .type = given.type,
            .op = std::min(given.op, ncclNumOps)};
  checkRank(given.root, ranks, call.isTransfer() ? "peer" : "root");
  if (about.reduces) call.reduction = communicator->redOps().reductionFor(given.op, given.type, ranks);
  if (given.config != nullptr) applyCallConfig(*given.config, call);
  logInfo(Subsystem::coll,
          "{}: sendbuff {} recvbuff {} count {} datatype {} op {} root {} comm {} [nranks={}] stream {}", about.name,
          given.send, given.recv, given.count, static_cast<int>(given.type), static_cast<int>(given.op), given.root,
          static_cast<void*>(given.comm), ranks, static_cast<void*>(given.stream));

  if (call.isEmpty()) return issue(std::move(communicator), call);
  if (about.input.heldBy(communicator->rank(), call.root)) checkPointer(given.send, "sendbuff", call);
  if (about.output.heldBy(communicator->rank(), call.root)) checkPointer(given.recv, "recvbuff", call);
  if (communicator->checksPointers()) checkBuffers(*communicator, call);
  return issue(std::move(communicator), call);
}

ncclResult_t dataCall(Collective collective, const Arguments& given, const char* function = __builtin_FUNCTION()) {
  return entry<InGroup::failsGroup>([&] { return checkAndIssue(collective, given); }, function);
}

}  // namespace

ncclResult_t pncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                            ncclComm_t comm, cudaStream_t stream) {
  return dataCall(Collective::allReduce,
                  {.send = send, .recv = recv, .count = count, .type = type, .op = op, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclAllReduce);

ncclResult_t pncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return dataCall(Collective::reduce, {.send = send,
                                       .recv = recv,
                                       .count = count,
                                       .type = type,
                                       .op = op,
                                       .root = root,
                                       .comm = comm,
                                       .stream = stream});
}
TUTTI_EXPORT(ncclReduce);

ncclResult_t pncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                ncclComm_t comm, cudaStream_t stream) {
  return dataCall(Collective::reduceScatter,
                  {.send = send, .recv = recv, .count = count, .type = type, .op = op, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclReduceScatter);

ncclResult_t pncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                            cudaStream_t stream) {
  return dataCall(
      Collective::broadcast,
      {.send = send, .recv = recv, .count = count, .type = type, .root = root, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclBroadcast);

ncclResult_t pncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        cudaStream_t stream) {
  return dataCall(
      Collective::broadcast,
      {.send = buffer, .recv = buffer, .count = count, .type = type, .root = root, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclBcast);

ncclResult_t pncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                            cudaStream_t stream) {
  return dataCall(Collective::allGather,
                  {.send = send, .recv = recv, .count = count, .type = type, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclAllGather);

ncclResult_t pncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return dataCall(Collective::allToAll,
                  {.send = send, .recv = recv, .count = count, .type = type, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclAlltoAll);

ncclResult_t pncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         cudaStream_t stream) {
  return dataCall(
      Collective::gather,
      {.send = send, .recv = recv, .count = count, .type = type, .root = root, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclGather);

ncclResult_t pncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                          cudaStream_t stream) {
  return dataCall(
      Collective::scatter,
      {.send = send, .recv = recv, .count = count, .type = type, .root = root, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclScatter);

ncclResult_t pncclSend(const void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                       cudaStream_t stream) {
  return dataCall(Collective::send,
                  {.send = buffer, .count = count, .type = type, .root = peer, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclSend);

ncclResult_t pncclRecv(void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                       cudaStream_t stream) {
  return dataCall(Collective::recv,
                  {.recv = buffer, .count = count, .type = type, .root = peer, .comm = comm, .stream = stream});
}
TUTTI_EXPORT(ncclRecv);

ncclResult_t pncclAllReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                  ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config) {
  return dataCall(Collective::allReduce, {send, recv, count, type, op, 0, comm, stream, config});
}
TUTTI_EXPORT(ncclAllReduceConfig);

ncclResult_t pncclReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               int root, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config) {
  return dataCall(Collective::reduce, {send, recv, count, type, op, root, comm, stream, config});
}
TUTTI_EXPORT(ncclReduceConfig);

ncclResult_t pncclBroadcastConfig(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                                  ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config) {
  return dataCall(Collective::broadcast, {send, recv, count, type, ncclSum, root, comm, stream, config});
}
TUTTI_EXPORT(ncclBroadcastConfig);

ncclResult_t pncclAllGatherConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                                  cudaStream_t stream, const ncclCollConfig_t* config) {
  return dataCall(Collective::allGather, {send, recv, count, type, ncclSum, 0, comm, stream, config});
}
TUTTI_EXPORT(ncclAllGatherConfig);

ncclResult_t pncclReduceScatterConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                      ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config) {
  return dataCall(Collective::reduceScatter, {send, recv, count, type, op, 0, comm, stream, config});
}
TUTTI_EXPORT(ncclReduceScatterConfig);

ncclResult_t pncclAlltoAllConfig(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t* config) {
  return dataCall(Collective::allToAll, {send, recv, count, type, ncclSum, 0, comm, stream, config});
}
TUTTI_EXPORT(ncclAlltoAllConfig);

ncclResult_t pncclGatherConfig(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config) {
  return dataCall(Collective::gather, {send, recv, count, type, ncclSum, root, comm, stream, config});
}
TUTTI_EXPORT(ncclGatherConfig);

ncclResult_t pncclScatterConfig(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                                ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config) {
  return dataCall(Collective::scatter, {send, recv, count, type, ncclSum, root, comm, stream, config});
}
TUTTI_EXPORT(ncclScatterConfig);

ncclResult_t pncclGroupStart() { return entry(beginGroup); }
TUTTI_EXPORT(ncclGroupStart);

ncclResult_t pncclGroupEnd() { return entry(endGroup); }
TUTTI_EXPORT(ncclGroupEnd);

ncclResult_t pncclGroupSimulateEnd(ncclSimInfo_t* info) {
  return entry([&] {
    // The group closes even if the argument is bad.
    const std::optional<double> micros = simulateGroup();
    constexpr ncclSimInfo_t kBlank = NCCL_SIM_INFO_INITIALIZER;
    if (notNull(info, "simInfo")->size < sizeof kBlank || info->magic != kBlank.magic) {
      throw Error(ncclInvalidArgument,
                  "simInfo has the wrong size or magic number. Start it from NCCL_SIM_INFO_INITIALIZER.");
    }
    if (micros) info->estimatedTime = static_cast<float>(*micros);
  });
}
TUTTI_EXPORT(ncclGroupSimulateEnd);
