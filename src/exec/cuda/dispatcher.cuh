// The warp that interprets a lane's program. Thread i looks after operand i of each step.
#pragma once

#include "exec/cuda/copy_op.cuh"

namespace tutti {

// A link end while a work uses it.
struct Port {
  LinkEnd end;
  uint64_t position;
  uint64_t peerCount;  // As last seen. It is polled again only when that is not enough.
  bool isTagged;       // The work has had its first slot here.
};

template <class Tracer>
class Dispatcher {
 public:
  __device__ Dispatcher(const KernelContext& context, CopyOpQueue& queue, Port* ports, int movers, Tracer tracer)
      : context_(context), queue_(queue), ports_(ports), movers_(movers), tracer_(tracer) {
    abandoned_ = isAbandoned(context);
  }

  // Returns false if the communicator was stopped.
  __device__ bool run(const Work& work, int channel, int lane) {
    const LaneProgram& program = work.laneProgram(channel, lane);
    const ProgramStep* const steps = program.steps;
    SliceCursor cursor(work, channel, program.stepCount);
    if (cursor.done()) return true;
    // Issued before the ports' loads, so that they all wait for memory together.
    StepHead head = steps[0].head;
    uint8_t operand = steps[0].operands[threadInWarp() % kMaxOperands];
    openPorts(program);
    if (__any_sync(kWholeWarp, abandoned_)) return false;
    const Reduction reduction = withScalarLoaded(work.reduction);
    const uint32_t tiles = tilesIn(work.sliceBytes, work.protocol);
    for (int loaded = 0; !cursor.done(); cursor.advance()) {
      if (loaded != cursor.step()) {
        loaded = cursor.step();
        head = steps[loaded].head;
        operand = steps[loaded].operands[threadInWarp() % kMaxOperands];
      }
      // Where a slice needs only some of the movers, each chunk gets different ones. The movers of later steps then
      // have their input loaded and are already polling when the data comes.
      const auto firstMover = static_cast<uint8_t>(head.chunk * tiles % movers_);
      if (cursor.bytes(head.chunk) != 0 && !issue(work, reduction, cursor, head, operand, firstMover)) return false;
    }
    closePorts();
    return true;
  }

  __device__ void stop() {
    nextOp().head.bytes = 0;
    publish();
  }

 private:
  __device__ static uint32_t tilesIn(uint32_t bytes, Protocol protocol) {
    const auto count = [&](uint32_t tile) { return (bytes + tile - 1) / tile; };
    // Spelt out so that each divisor is a constant.
    if (protocol == Protocol::ll) return count(tileBytes(Protocol::ll));
    return protocol == Protocol::ll128 ? count(tileBytes(Protocol::ll128)) : count(tileBytes(Protocol::simple));
  }

  __device__ void openPorts(const LaneProgram& program) {
    if (threadInWarp() < kMaxPorts) {
      const bool sends = (program.sendingPorts >> threadInWarp() & 1) != 0;
      Port port{program.ports[threadInWarp()], 0, 0, false};
      if (port.end.position != nullptr) port.position = *port.end.position;
      // Fetched now, so that the first send need not wait for another trip to memory. Acquire: as in awaitPeers().
      if (sends) port.peerCount = inSystem(*port.end.peerCount).load(cuda::memory_order_acquire);
      ports_[threadInWarp()] = port;
    }
    __syncwarp();
  }

  __device__ void closePorts() {
    if (threadInWarp() < kMaxPorts) {
      const Port& port = ports_[threadInWarp()];
      if (port.end.position != nullptr) *port.end.position = port.position;
    }
    __syncwarp();
  }

  __device__ bool issue(const Work& work, Reduction reduction, const SliceCursor& cursor, StepHead head, uint8_t code,
                        uint8_t firstMover) {
    if (!head.completesReduction) reduction.divisor = 1;
    const uint32_t bytes = cursor.bytes(head.chunk);
    const bool isUsed = threadInWarp() < head.operandCount;
    const bool sends = threadInWarp() >= head.sourceCount;
    Port* const port = isUsed && code < kMaxPorts ? &ports_[code] : nullptr;

    SlotRef slot{};
    OperandKind kind = OperandKind::slot;
    if (port != nullptr) {
      slot = nextSlot(*port, sends, work.protocol, bytes, cursor);
    } else if (code == kInputOperand) {
      kind = OperandKind::input;
      slot.data = const_cast<std::byte*>(work.inputAt(head.chunk, cursor.offset()));
    } else {
      kind = OperandKind::output;
      slot.data = work.outputAt(head.chunk, cursor.offset());
    }
    const Operand operand{slot.data, slot.flag, slot.counter, slot.posted, kind, slot.stampsWholeSlot};
    const Path path = choosePath(head, reduction, operand, bytes);
    const bool needsFence = __any_sync(kWholeWarp, sends && slot.counter != nullptr);
    const bool stampsSlots = __any_sync(kWholeWarp, slot.stampsWholeSlot);
    CopyOp& op = nextOp();
    if (isUsed) op.operands[threadInWarp()] = operand;
    if (threadInWarp() == 0) {
      op.head = {bytes, head.sourceCount, head.operandCount, work.protocol, path, needsFence, stampsSlots, firstMover};
      op.reduction = reduction;
      op.moversLeft = movers_;
    }
    tracer_.beginWait();
    const bool isAllowed = awaitPeers(port, slot, sends, work.signature);
    tracer_.endWait(issued_, work, cursor.step(), head.chunk, bytes);
    if (!isAllowed) return false;
    publish();
    return true;
  }

  __device__ SlotRef nextSlot(Port& port, bool sends, Protocol protocol, uint32_t bytes,
                              const SliceCursor& cursor) const {
    const uint64_t count = ++port.position;
    if (sends) return port.end.sendSlot(count, context_.format, protocol, bytes);
    if (port.end.requests != nullptr) {
      // Relaxed: it is a request, and vouches for no memory.
      inSystem(*port.end.requests)
          .store(ProxyRequest::wanted(port.end.route, count + cursor.certainRepeats()).word,
                 cuda::memory_order_relaxed);
    }
    return port.end.receiveSlot(count, context_.format, protocol);
  }

  __device__ static Path choosePath(StepHead head, const Reduction& reduction, const Operand& operand, uint32_t bytes) {
    const bool scales = reduction.scaling != Scaling::none;
    const bool onlyCopies = head.sourceCount == 1 && !scales && reduction.divisor == 1;
    const bool scalesLate = scales && operand.kind == OperandKind::input && threadInWarp() > 0;
    const bool isPlain = threadInWarp() >= head.operandCount || (isAligned(operand.data, sizeof(Pack)) && !scalesLate);
    const bool isFast =
        __all_sync(kWholeWarp, isPlain) && bytes % sizeof(Pack) == 0 && (onlyCopies || isInline(reduction));
    return isFast ? Path::fast : Path::general;
  }

  // A label is written as soon as there is room, and not when the sources have come, so it is usually there first.
  __device__ bool awaitPeers(Port* port, const SlotRef& slot, bool sends, uint64_t signature) {
    bool needsCount = port != nullptr && port->peerCount < slot.awaited;
    bool needsCallTag = port != nullptr && !port->isTagged;
    for (StopWatcher watcher(context_); __any_sync(kWholeWarp, needsCount || needsCallTag);) {
      if (watcher.shouldGiveUp()) return false;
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
    // Acquire: the announcer has finished reading the order that this one replaces.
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
  CopyOpQueue& queue_;
  Port* ports_;
  int movers_;
  Tracer tracer_;
  bool abandoned_;
  uint32_t issued_ = 0;
  uint32_t retired_ = 0;
};

}  // namespace tutti
