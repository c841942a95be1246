// The warp that interprets a lane's program: it waits for the peers, and turns each slice of each step into a copy op.
// Thread i looks after port i of the lane, and operand i of each step.
#pragma once

#include "exec/cuda/call_count.cuh"
#include "exec/cuda/general/copy_op.cuh"
#include "exec/cuda/launch.cuh"

namespace tutti {

// A link end while a work uses it.
struct Port {
  LinkEnd end;
  uint64_t position;
  uint64_t peerCount;  // As last seen. It is polled again only when that is not enough.
  bool isTagged;       // The call tag of the work's first slot here has been written, or seen.
};

template <bool HasRanges, class Tracer>
class Dispatcher {
 public:
  // `start` is what this warp is to write in the start log.
  __device__ Dispatcher(const KernelContext& context, StartId start, CopyOpQueue& queue, Port* ports, int movers,
                        Tracer tracer)
      : context_(context), start_(start), queue_(queue), ports_(ports), movers_(movers), tracer_(tracer) {}

  // Returns false if the communicator was stopped.
  __device__ bool run(const Work& work, int channel, int lane) {
    const LaneProgram& program = work.laneProgram<LaneProgram>(channel, lane);
    const ProgramStep* const steps = program.steps;
    const int stepCount = program.stepCount;
    const LinkEnd end = program.ports[threadInWarp()];
    const uint32_t sendingPorts = program.sendingPorts;
    // A call's latency is a chain of trips to memory, so the loads of one trip are issued before any is used. Even an
    // empty lane has a step to load.
    LoadedStep next = loadStep(steps[0]);
    begin();
    openPort(end, (sendingPorts >> threadInWarp() & 1) != 0);
    SliceCursor cursor(work, channel, stepCount);
    if (cursor.done()) return true;
    if (__any_sync(kWholeWarp, abandoned_)) return false;
    const Reduction reduction = withScalarLoaded(work.reduction);
    const uint32_t tiles = tilesIn(work.sliceBytes, work.protocol);
    LoadedStep step{};
    for (int loaded = -1; !cursor.done(); cursor.advance()) {
      if (loaded != cursor.step()) {
        // Each step is loaded while the one before it runs.
        loaded = cursor.step();
        step = next;
        next = loadStep(steps[loaded + 1 == stepCount ? 0 : loaded + 1]);
      }
      const auto [head, operand] = step;
      // A step that is skipped, because its chunks are empty, leaves its barrier to the next.
      if constexpr (HasRanges) owesBarrier_ |= head.needsBarrier && cursor.offsetInPass() == 0;
      if (cursor.bytes(head.chunk) != 0 && !issue(work, program, reduction, cursor, head, operand, tiles)) return false;
    }
    closePort();
    return true;
  }

  __device__ void stop() {
    begin();
    nextOp().head.bytes = 0;
    publish();
  }

 private:
  // What one thread needs of a step.
  struct LoadedStep {
    StepHead head;
    uint8_t operand;
  };

  // Programs never change, so the first is read before this, while the kernel before may still be running. The other warps
  // touch global memory only when the dispatcher tells them to, so they need not wait themselves.
  __device__ void begin() {
    if (hasBegun_) return;
    hasBegun_ = true;
    awaitEarlierKernels();
    abandoned_ = isAbandoned(context_);
    callCount_ = loadCallCount(context_);
    if (threadIdx.x == 0) logStart(context_, start_);
  }

  __device__ static LoadedStep loadStep(const ProgramStep& step) {
    return {step.head, step.operands[threadInWarp() % kMaxOperands]};
  }

  __device__ static uint32_t tilesIn(uint32_t bytes, Protocol protocol) {
    const auto count = [&](uint32_t tile) { return (bytes + tile - 1) / tile; };
    // Spelt out so that each divisor is a constant.
    if (protocol == Protocol::ll) return count(tileBytes(Protocol::ll));
    return protocol == Protocol::ll128 ? count(tileBytes(Protocol::ll128)) : count(tileBytes(Protocol::simple));
  }

  __device__ void openPort(const LinkEnd& end, bool sends) {
    static_assert(kMaxLanePorts == kWarpThreads);
    Port port{end, 0, 0, false};
    hasPort_ = port.end.position != nullptr;
    if (hasPort_) port.position = *port.end.position;
    // Fetched now, so that the first send need not wait for another trip to memory. Acquire: as in awaitPeers().
    if (sends) port.peerCount = inSystem(*port.end.peerCount).load(cuda::memory_order_acquire);
    if (hasPort_) ports_[threadInWarp()] = port;
    __syncwarp();
  }

  __device__ void closePort() {
    if (hasPort_) *ports_[threadInWarp()].end.position = ports_[threadInWarp()].position;
    __syncwarp();
  }

  // The movers read these, and share this warp's first-level cache.
  __device__ static void prefetchRanges(const StepRanges& ranges, StepHead head) {
    const BoundRange* const range =
        threadInWarp() < head.operandCount ? &ranges.operands[threadInWarp()] : &ranges.chunks;
    asm volatile("prefetch.global.L1 [%0];" : : "l"(range));
  }

  // In a slot, each chunk's data starts on a line of the protocol and on a pack's boundary.
  __device__ static uint32_t paddedBytes(Protocol protocol, uint32_t bytes) {
    return protocol == Protocol::ll128 ? roundUp(bytes, kLl128DataBytes) : roundUp(bytes, sizeof(Pack));
  }

  __device__ static Operand bufferOperand(const Work& work, const LaneProgram& program, const SliceCursor& cursor,
                                          int chunk, uint8_t code) {
    if (code == kInputOperand)
      return {.data = const_cast<std::byte*>(work.inputAt(chunk, cursor.offset())), .kind = OperandKind::input};
    if (HasRanges && code == kScratchOperand)
      return {.data = program.scratch.data + cursor.offsetInPass(), .kind = OperandKind::scratch};
    return {.data = work.outputAt(chunk, cursor.offset()), .kind = OperandKind::output};
  }

  __device__ bool issue(const Work& work, const LaneProgram& program, Reduction reduction, const SliceCursor& cursor,
                        StepHead head, uint8_t code, uint32_t tiles) {
    if (!head.completesReduction) reduction.divisor = 1;
    if constexpr (HasRanges) prefetchRanges(program.ranges[cursor.step()], head);
    const uint32_t bytes = cursor.bytes(head.chunk);
    const bool isUsed = threadInWarp() < head.operandCount;
    const bool sends = threadInWarp() >= head.sourceCount;
    Port* const port = isUsed && code < kMaxLanePorts ? &ports_[code] : nullptr;

    SlotRef slot{};
    Operand operand;
    if (port != nullptr) {
      uint32_t messageBytes = bytes;
      // Only a proxy is told the length, so other links are spared the load.
      if (HasRanges && port->end.requests != nullptr)
        messageBytes += (program.ranges[cursor.step()].chunks.range.count - 1) * paddedBytes(work.protocol, bytes);
      slot = nextSlot(*port, sends, work.protocol, messageBytes, cursor);
      operand = {slot.data,     slot.flag, slot.counter, slot.posted, OperandKind::slot, slot.stampsWholeSlot,
                 port->end.peer};
    } else {
      operand = bufferOperand(work, program, cursor, HasRanges ? 0 : head.chunk, code);
    }
    const int role = isUsed ? roleOf(operand, sends) : -1;
    const uint32_t firstMover = firstMoverOf(head.chunk, tiles, tilesIn(cursor.offsetInPass(), work.protocol), movers_);
    const CopyOpHead opHead{.bytes = bytes,
                            .sourceCount = head.sourceCount,
                            .operandCount = head.operandCount,
                            .protocol = work.protocol,
                            .path = choosePath(work, head, reduction, operand, role, bytes),
                            .needsFence = __any_sync(kWholeWarp, sends && slot.counter != nullptr) != 0,
                            .stampsSlots = __any_sync(kWholeWarp, slot.stampsWholeSlot) != 0,
                            .firstMover = static_cast<uint8_t>(firstMover),
                            .needsBarrier = HasRanges && owesBarrier_};
    owesBarrier_ = false;
    CopyOp& op = nextOp();
    if (isUsed) op.operands[threadInWarp()] = operand;
    if (opHead.path == Path::relay) {
      if (threadInWarp() == 0) op.relay = {};
      __syncwarp();
      if (isUsed) op.relay.data[role] = operand.data;
#if __CUDA_ARCH__ >= 900
      if ((context_.knobs & 2) && role == 0)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(operand.data), "r"(bytes));
#endif
    }
    if (threadInWarp() == 0) {
      op.head = opHead;
      op.moversLeft = movers_;
      op.reduction = reduction;
      if constexpr (HasRanges) op.ranges = rangesOf(work, program, cursor, bytes, tiles);
    }
    tracer_.beginWait();
    const bool isAllowed = awaitPeers(port, slot, sends, signatureOf(work, callCount_));
    tracer_.endWait(issued_, work, cursor.step(), head.chunk, bytes);
    if (!isAllowed) return false;
    publish();
    return true;
  }

  __device__ static CopyOpRanges rangesOf(const Work& work, const LaneProgram& program, const SliceCursor& cursor,
                                          uint32_t bytes, uint32_t tiles) {
    return {.step = program.ranges + cursor.step(),
            .chunkBytes = work.chunkBytes,
            .bytesLeft = work.totalBytes - cursor.offset(),
            .slotPitch = LinkFormat::wireBytes(work.protocol, paddedBytes(work.protocol, bytes)),
            .scratchPitch = program.scratch.chunkPitch,
            .tiles = tiles};
  }

  __device__ SlotRef nextSlot(Port& port, bool sends, Protocol protocol, uint32_t bytes,
                              const SliceCursor& cursor) const {
    const uint64_t count = ++port.position;
    if (sends) return port.end.sendSlot(count, context_.format, protocol, bytes);
    if (port.end.requests != nullptr) {
      // Relaxed: it is a request, and orders no other memory.
      inSystem(*port.end.requests)
          .store(ProxyRequest::wanted(port.end.route, count + cursor.certainRepeats()).word,
                 cuda::memory_order_relaxed);
    }
    return port.end.receiveSlot(count, context_.format, protocol);
  }

  __device__ static RelayOperands::Role roleOf(const Operand& operand, bool sends) {
    if (operand.kind == OperandKind::slot) return sends ? RelayOperands::toSlot : RelayOperands::fromSlot;
    return sends ? RelayOperands::toBuffer : RelayOperands::fromBuffer;
  }

  // Whether no two operands have one role, and a buffer that is read is the input and comes first.
  __device__ static bool isRelay(StepHead head, const Operand& operand, int role) {
    int roles = 0;
#pragma unroll
    for (int each = 0; each < RelayOperands::kRoles; ++each) roles += __any_sync(kWholeWarp, role == each) != 0 ? 1 : 0;
    const bool isOdd = role == RelayOperands::fromBuffer && (threadInWarp() > 0 || operand.kind != OperandKind::input);
    return !__any_sync(kWholeWarp, isOdd) && roles == head.operandCount;
  }

  __device__ Path choosePath(const Work& work, StepHead head, const Reduction& reduction, const Operand& operand,
                                    int role, uint32_t bytes) {
    // One addition is rounded once whatever its width, unless a division follows it.
    if (HasRanges && (head.sourceCount > 2 || reduction.divisor != 1) && widens(reduction)) return Path::wide;
    const bool scales = reduction.scaling != Scaling::none;
    const bool onlyCopies = head.sourceCount == 1 && !scales && reduction.divisor == 1;
    const bool scalesLate = scales && operand.kind == OperandKind::input && threadInWarp() > 0;
    const bool isPlain = threadInWarp() >= head.operandCount || (isAligned(operand.data, sizeof(Pack)) && !scalesLate);
    const uint64_t lengths = HasRanges ? bytes | work.chunkBytes | work.totalBytes : bytes;
    const bool isFast =
        __all_sync(kWholeWarp, isPlain) && lengths % sizeof(Pack) == 0 && (onlyCopies || isInline(reduction));
    if (!isFast) return Path::general;
    return !HasRanges && (context_.knobs & 1) && work.protocol == Protocol::simple && isRelay(head, operand, role) ? Path::relay : Path::fast;
  }

  // A sender writes the call tag as soon as the slot has room, without waiting for the step's sources. The receiver
  // therefore usually finds it there before the data.
  __device__ bool awaitPeers(Port* port, const SlotRef& slot, bool sends, uint64_t signature) {
    bool needsCount = port != nullptr && port->peerCount < slot.awaited;
    bool needsCallTag = port != nullptr && !port->isTagged;
    for (StopWatcher watcher(context_); __any_sync(kWholeWarp, needsCount || needsCallTag);) {
      if (watcher.shouldGiveUp(needsCount || needsCallTag ? &port->end.peer : nullptr)) return false;
      if (needsCallTag && !(needsCount && (sends || port->end.requests != nullptr))) {
        const uint64_t callTag = port->end.callTag(port->position, signature);
        if (sends) inSystem(*slot.header()).store(callTag, cuda::memory_order_relaxed);
        port->isTagged = sends || inSystem(*slot.header()).load(cuda::memory_order_relaxed) == callTag;
        needsCallTag = !port->isTagged;
      }
      if (needsCount) {
        // Acquire: the movers read a slot after its tail, and overwrite one after its head.
        port->peerCount = inSystem(*port->end.peerCount).load(cuda::memory_order_acquire);
        needsCount = port->peerCount < slot.awaited;
      }
    }
    return true;
  }

  __device__ CopyOp& nextOp() {
    // Acquire: the post warp has finished reading the op that this one replaces.
    while (issued_ - retired_ >= CopyOpQueue::kLength)
      retired_ = inBlock(queue_.retired).load(cuda::memory_order_acquire);
    return queue_.at(issued_);
  }

  __device__ void publish() {
    ++issued_;
    __syncwarp();
    // Release: passes on what every thread of this warp has written or acquired.
    if (threadInWarp() == 0) inBlock(queue_.issued).store(issued_, cuda::memory_order_release);
  }

  const KernelContext& context_;
  StartId start_;
  CopyOpQueue& queue_;
  Port* ports_;
  int movers_;
  Tracer tracer_;
  uint32_t callCount_ = 0;
  bool hasBegun_ = false;
  bool abandoned_ = false;
  bool hasPort_ = false;
  bool owesBarrier_ = false;
  uint32_t issued_ = 0;
  uint32_t retired_ = 0;
};

}  // namespace tutti
