// The warp that interprets a lane's program: it turns each slice of each step into a copy op, waits for the peers to
// allow it, and hands it to the movers. It works ops out a batch at a time (op_batch.cuh), and hands them over one by
// one.
#pragma once

#include "exec/cuda/call_count.cuh"
#include "exec/cuda/general/copy_op.cuh"
#include "exec/cuda/general/op_batch.cuh"
#include "exec/cuda/launch.cuh"

namespace tutti {

// A link end while a work uses it. Thread i opens and closes port i of the lane.
struct Port {
  LinkEnd end;
  uint64_t position;
  uint64_t peerCount;  // As last seen. It is polled again only when that is not enough.
  bool isTagged;       // The call tag of the work's first slot here has been written, or seen.
};

template <bool HasRanges, class Tracer>
class Dispatcher {
 public:
  // `start` is what the block is to write in the start log.
  __device__ Dispatcher(const KernelContext& context, StartId start, CopyOpQueue& queue, Port* ports, int movers,
                        Tracer tracer)
      : context_(context), start_(start), queue_(queue), ports_(ports), movers_(movers), tracer_(tracer) {}

  // Returns false if the communicator was stopped.
  __device__ bool run(const Work& work, int channel, int lane) {
    // A call's latency is a chain of trips to memory, so the loads of one trip are issued before any is used.
    const LaneProgram& program = work.laneProgram<LaneProgram>(channel, lane);
    const ProgramStep* const steps = program.steps;
    const LinkEnd end = program.ports[threadInWarp()];
    const uint32_t sendingPorts = program.sendingPorts;
    const OpTeam team(program.mostOperands);
    BatchCursor cursor(work, channel, program.stepCount, team);
    if (cursor.done()) return true;
    LoadedStep step = loadStep(steps, cursor, team);
    begin();
    openPort(end, (sendingPorts >> threadInWarp() & 1) != 0);
    if (__any_sync(kWholeWarp, abandoned_)) return false;
    const Reduction reduction = withScalarLoaded(work.reduction);
    do {
      const Draft draft = workOut(work, program, reduction, cursor, team, step);
      // The next batch's steps are loaded while this one is handed over.
      cursor.advance();
      if (!cursor.done()) step = loadStep(steps, cursor, team);
      if (!handOver(work, draft, team)) return false;
    } while (!cursor.done());
    closePort();
    return true;
  }

  __device__ void stop() {
    begin();
    nextOp().head.bytes = 0;
    publish();
  }

 private:
  // What one thread needs of its team's step. The head stays packed, or the compiler would wait for it to unpack it.
  struct LoadedStep {
    uint64_t head;
    uint32_t operand;
  };

  // One thread's part of an op that is yet to be handed over.
  struct Draft {
    CopyOpHead head;  // Its bytes are 0 if there is nothing to move.
    Reduction reduction;
    CopyOpRanges ranges;
    Operand operand;
    RelayOperands::Role role;
    bool isUsed;  // Whether the op has this thread's operand.
    bool sends;
    int step;
    int chunk;
    // The rest is for a slot.
    Port* port;
    uint64_t count;
    uint64_t awaited;
    uint64_t request;  // For a receiver's proxy, or 0.
  };

  // Programs never change, so the first is read before this, while the kernel before may still be running. The other
  // warps touch global memory only when the dispatcher tells them to, so they need not wait themselves.
  __device__ void begin() {
    if (hasBegun_) return;
    hasBegun_ = true;
    awaitEarlierKernels();
    abandoned_ = isAbandoned(context_);
    callCount_ = loadCallCount(context_);
    if (threadIdx.x == 0) logStart(context_, start_);
  }

  __device__ static LoadedStep loadStep(const ProgramStep* steps, const BatchCursor& cursor, OpTeam team) {
    const ProgramStep& step = steps[cursor.slice().step()];
    return {__ldg(reinterpret_cast<const unsigned long long*>(&step.head)), __ldg(&step.operands[team.operand()])};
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

  // ---- Working out a batch.

  __device__ static uint32_t tilesIn(uint32_t bytes, Protocol protocol) {
    const auto count = [&](uint32_t tile) { return (bytes + tile - 1) / tile; };
    // Spelt out so that each divisor is a constant.
    if (protocol == Protocol::ll) return count(tileBytes(Protocol::ll));
    return protocol == Protocol::ll128 ? count(tileBytes(Protocol::ll128)) : count(tileBytes(Protocol::simple));
  }

  // In a slot, each chunk's data starts on a line of the protocol and on a pack's boundary.
  __device__ static uint32_t paddedBytes(Protocol protocol, uint32_t bytes) {
    return protocol == Protocol::ll128 ? roundUp(bytes, kLl128DataBytes) : roundUp(bytes, sizeof(Pack));
  }

  __device__ Draft workOut(const Work& work, const LaneProgram& program, const Reduction& reduction,
                           const BatchCursor& cursor, OpTeam team, LoadedStep loaded) const {
    const SliceCursor& slice = cursor.slice();
    StepHead step;
    memcpy(&step, &loaded.head, sizeof step);
    const uint32_t bytes = cursor.hasOp() ? slice.bytes(step.chunk) : 0;
    Draft draft{.reduction = reduction,
                .isUsed = bytes != 0 && team.operand() < step.operandCount,
                .sends = team.operand() >= step.sourceCount,
                .step = slice.step(),
                .chunk = step.chunk};
    if (!step.completesReduction) draft.reduction.divisor = 1;
    if (draft.isUsed && loaded.operand < kMaxLanePorts) draft.port = &ports_[loaded.operand];
    draft.count = takeSlot(draft.port, loaded.operand);
    if (draft.port != nullptr) {
      pointAtSlot(draft, work.protocol, messageBytes(work, program, slice, *draft.port, bytes), slice);
    } else {
      draft.operand = bufferOperand(work, program, slice, HasRanges ? 0 : step.chunk, loaded.operand);
    }
    draft.role = roleOf(draft);

    const uint32_t tiles = tilesIn(work.sliceBytes, work.protocol);
    const uint32_t firstMover = firstMoverOf(step.chunk, tiles, tilesIn(slice.offsetInPass(), work.protocol), movers_);
    draft.head = {.bytes = bytes,
                  .sourceCount = step.sourceCount,
                  .operandCount = step.operandCount,
                  .protocol = work.protocol,
                  .path = choosePath(work, step, draft, bytes, team),
                  .needsFence = team.any(draft.sends && draft.operand.counter != nullptr),
                  .stampsSlots = team.any(draft.operand.stampsWholeSlot),
                  .firstMover = static_cast<uint8_t>(firstMover),
                  .needsBarrier = HasRanges && cursor.hasOp() && step.needsBarrier && slice.offsetInPass() == 0};
    if constexpr (HasRanges) {
      draft.ranges = rangesOf(work, program, slice, bytes, tiles);
      // The movers read these, and share this warp's first-level cache.
      const BoundRange* const range =
          draft.isUsed ? &draft.ranges.step->operands[team.operand()] : &draft.ranges.step->chunks;
      asm volatile("prefetch.global.L1 [%0];" : : "l"(range));
    }
    return draft;
  }

  // Returns the count of the thread's slot. Several ops of a batch may use one port, and take its slots in their order.
  __device__ static uint64_t takeSlot(Port* port, uint32_t code) {
    const unsigned users = __match_any_sync(kWholeWarp, port != nullptr ? code : kInputOperand);
    const uint64_t count = port != nullptr ? port->position + __popc(users & ((2U << threadInWarp()) - 1)) : 0;
    __syncwarp();
    if (port != nullptr && users >> threadInWarp() == 1) port->position = count;
    __syncwarp();
    return count;
  }

  // Only a proxy is told the length of a range's message, so other links are spared the load.
  __device__ static uint32_t messageBytes(const Work& work, const LaneProgram& program, const SliceCursor& slice,
                                          const Port& port, uint32_t bytes) {
    if (!HasRanges || port.end.requests == nullptr) return bytes;
    return bytes + (program.ranges[slice.step()].chunks.range.count - 1) * paddedBytes(work.protocol, bytes);
  }

  __device__ void pointAtSlot(Draft& draft, Protocol protocol, uint32_t bytes, const SliceCursor& slice) const {
    const LinkEnd end = draft.port->end;
    const SlotRef slot = draft.sends ? end.sendSlot(draft.count, context_.format, protocol, bytes)
                                     : end.receiveSlot(draft.count, context_.format, protocol);
    draft.operand = {slot.data, slot.flag, slot.counter, slot.posted, OperandKind::slot, slot.stampsWholeSlot,
                     end.peer};
    draft.awaited = slot.awaited;
    if (!draft.sends && end.requests != nullptr)
      draft.request = ProxyRequest::wanted(end.route, draft.count + slice.certainRepeats(draft.chunk)).word;
  }

  __device__ static Operand bufferOperand(const Work& work, const LaneProgram& program, const SliceCursor& slice,
                                          int chunk, uint32_t code) {
    if (HasRanges && code == kScratchOperand)
      return {.data = program.scratch.data + slice.offsetInPass(), .kind = OperandKind::scratch};
    const bool isInput = code == kInputOperand;
    return {.data = isInput ? const_cast<std::byte*>(work.inputAt(chunk, slice.offset()))
                            : work.outputAt(chunk, slice.offset()),
            .kind = isInput ? OperandKind::input : OperandKind::output};
  }

  __device__ static CopyOpRanges rangesOf(const Work& work, const LaneProgram& program, const SliceCursor& slice,
                                          uint32_t bytes, uint32_t tiles) {
    return {.step = program.ranges + slice.step(),
            .chunkBytes = work.chunkBytes,
            .bytesLeft = work.totalBytes - slice.offset(),
            .slotPitch = LinkFormat::wireBytes(work.protocol, paddedBytes(work.protocol, bytes)),
            .scratchPitch = program.scratch.chunkPitch,
            .tiles = tiles,
            .atOnceShift = static_cast<uint32_t>(chunksAtOnceShift(work.protocol, work.chunkBytes))};
  }

  __device__ static RelayOperands::Role roleOf(const Draft& draft) {
    if (draft.port != nullptr) return draft.sends ? RelayOperands::toSlot : RelayOperands::fromSlot;
    return draft.sends ? RelayOperands::toBuffer : RelayOperands::fromBuffer;
  }

  // Whether no two operands have one role, and a buffer that is read is the input and comes first. Each role has a byte
  // in which it is counted, and a wrong buffer counts twice.
  __device__ static bool isRelay(const Draft& draft, OpTeam team) {
    const bool isWrong =
        draft.role == RelayOperands::fromBuffer && (!team.isLeader() || draft.operand.kind != OperandKind::input);
    return (team.sum(draft.isUsed ? (isWrong ? 2U : 1U) << 8 * draft.role : 0) & 0xfefefefe) == 0;
  }

  __device__ static Path choosePath(const Work& work, StepHead step, const Draft& draft, uint32_t bytes, OpTeam team) {
    const Reduction& reduction = draft.reduction;
    const bool scales = reduction.scaling != Scaling::none;
    const bool onlyCopies = step.sourceCount == 1 && !scales && reduction.divisor == 1;
    const bool scalesLate = scales && draft.operand.kind == OperandKind::input && !team.isLeader();
    const bool hasOddOperand = team.any(draft.isUsed && (!isAligned(draft.operand.data, sizeof(Pack)) || scalesLate));
    const bool relays = !HasRanges && work.protocol == Protocol::simple && isRelay(draft, team);
    // One addition is rounded once whatever its width, unless a division follows it.
    if (HasRanges && (step.sourceCount > 2 || reduction.divisor != 1) && widens(reduction)) return Path::wide;
    const uint64_t lengths = HasRanges ? bytes | work.chunkBytes | work.totalBytes : bytes;
    if (hasOddOperand || lengths % sizeof(Pack) != 0 || !(onlyCopies || isInline(reduction))) return Path::general;
    return relays ? Path::relay : Path::fast;
  }

  // ---- Handing it over.

  __device__ bool handOver(const Work& work, const Draft& draft, OpTeam team) {
    const uint64_t signature = signatureOf(work, callCount_);
    // A step that is skipped, because its chunks are empty, leaves its barrier to the next.
    unsigned barriers = HasRanges ? __ballot_sync(kWholeWarp, team.isLeader() && draft.head.needsBarrier) : 0;
#pragma unroll 1
    for (unsigned leaders = __ballot_sync(kWholeWarp, team.isLeader() && draft.isUsed); leaders != 0;
         leaders &= leaders - 1) {
      const int leader = __ffs(static_cast<int>(leaders)) - 1;
      const unsigned upToLeader = (2U << leader) - 1;
      const bool isOurs = draft.isUsed && team.isLedBy(leader);
      write(nextOp(), draft, isOurs, team, HasRanges && (owesBarrier_ || (barriers & upToLeader) != 0));
      owesBarrier_ = false;
      barriers &= ~upToLeader;
      tracer_.beginWait();
      const bool isAllowed = awaitPeers(isOurs ? draft.port : nullptr, draft, signature);
      tracer_.endWait(issued_, work, leader, draft.step, draft.chunk, draft.head.bytes);
      if (!isAllowed) return false;
      publish();
    }
    owesBarrier_ |= barriers != 0;
    return true;
  }

  __device__ void write(CopyOp& op, const Draft& draft, bool isOurs, OpTeam team, bool needsBarrier) const {
    if (isOurs) op.operands[team.operand()] = draft.operand;
    if (isOurs && team.isLeader()) {
      CopyOpHead head = draft.head;
      head.needsBarrier = needsBarrier;
      op.head = head;
      op.moversLeft = movers_;
      op.reduction = draft.reduction;
      if constexpr (HasRanges) {
        op.ranges = draft.ranges;
      } else {
        op.relay = {};
      }
    }
    __syncwarp();
    if (isOurs && draft.head.path == Path::relay) op.relay.data[draft.role] = draft.operand.data;
  }

  // A sender writes the call tag as soon as the slot has room, without waiting for the step's sources. The receiver
  // therefore usually finds it there before the data.
  __device__ bool awaitPeers(Port* port, const Draft& draft, uint64_t signature) {
    // Relaxed: it is a request, and orders no other memory.
    if (port != nullptr && draft.request != 0)
      inSystem(*port->end.requests).store(draft.request, cuda::memory_order_relaxed);
    bool needsCount = port != nullptr && port->peerCount < draft.awaited;
    bool needsCallTag = port != nullptr && !port->isTagged;
    for (StopWatcher watcher(context_); __any_sync(kWholeWarp, needsCount || needsCallTag);) {
      if (watcher.shouldGiveUp(needsCount || needsCallTag ? &port->end.peer : nullptr)) return false;
      if (needsCallTag && !(needsCount && (draft.sends || port->end.requests != nullptr))) {
        const uint64_t callTag = port->end.callTag(draft.count, signature);
        auto header = inSystem(*SlotRef{draft.operand.data}.header());
        if (draft.sends) header.store(callTag, cuda::memory_order_relaxed);
        port->isTagged = draft.sends || header.load(cuda::memory_order_relaxed) == callTag;
        needsCallTag = !port->isTagged;
      }
      if (needsCount) {
        // Acquire: the movers read a slot after its tail, and overwrite one after its head.
        port->peerCount = inSystem(*port->end.peerCount).load(cuda::memory_order_acquire);
        needsCount = port->peerCount < draft.awaited;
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
