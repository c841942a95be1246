/* A GPU rank that relays, and is aborted at any moment (src/exec/cuda: dispatcher, mover, post warp, copy op).
 *
 *   source --LL--> dispatcher, mover, post warp --proxy requests--> sink
 *
 * Two kernels are queued. The source and the sink may each die at any step, and the rank is then aborted in the end.
 * Claim: both kernels end, and all that the sink is told of is right. With no death and no abort, it gets everything.
 * fifo.pml covers the order of stores, so here they land at once. Each BROKEN_ macro takes out one precaution. */

#define kSlots 2
#define kKernels 2
#define kSlices 3 /* In a kernel: more than a FIFO holds. */
#define kMessages (kKernels * kSlices)

byte inData[kSlots], inFlag[kSlots], inHead; /* The link from the source. Message n holds n. */
byte outData[kSlots], requests[kSlots], outHead; /* The link to the sink. Message n should hold n + n. */
byte position; /* LinkEnd::position, which is the same on both. */

bool stopRequested; /* KernelContext */
bool abandoned;
bool queueAbandoned; /* CopyOpQueue */
bool peersMayDie;
byte warps; /* That are running. */

/* A copy op is a count and a slice of the input. A count of 0 says stop. */
chan issued = [kSlices + 1] of { byte, byte };
chan moved = [kSlices + 1] of { byte };

/* StopWatcher: a wait may see the stop or the condition, whichever it looks at first. */
inline await(condition, listens) {
  if
  :: condition
  :: atomic { listens && stopRequested; abandoned = true; alive = false }
  fi
}

#ifdef BROKEN_DEAF_DISPATCHER
#define kDispatcherListens false
#else
#define kDispatcherListens true
#endif
#ifdef BROKEN_DEAF_MOVER
#define kMoverListens false
#else
#define kMoverListens true
#endif

proctype dispatcher(byte kernel) {
  byte count = position, slice;
  bool alive = true;
#ifndef BROKEN_LATER_KERNEL_RUNS
  alive = !abandoned;
#endif
  do
  :: alive && slice < kSlices ->
     count++;
     slice++;
     await(outHead + kSlots >= count, kDispatcherListens);
     if
     :: alive -> issued ! count, kernel * kSlices + slice
     :: else
     fi
  :: else -> break
  od;
  if
  :: alive -> position = count /* closePort */
  :: else
  fi;
  issued ! 0, 0;
  warps--
}

proctype mover() {
  byte count, input;
  bool alive = true;
  do
  :: issued ? count, input;
     if
     :: count == 0 -> break
     :: count != 0 && alive -> await(inFlag[count % kSlots] == count, kMoverListens)
     :: else
     fi;
     if
     :: alive -> outData[count % kSlots] = inData[count % kSlots] + input
     :: else -> queueAbandoned = true
     fi;
     moved ! count
  od;
  moved ! 0;
  warps--
}

proctype postWarp() {
  byte count;
  do
  :: moved ? count;
     if
     :: count == 0 -> break
#ifndef BROKEN_POSTS_ABANDONED
     :: count != 0 && queueAbandoned
#endif
     :: else -> inHead = count; requests[count % kSlots] = count
     fi
  od;
  warps--
}

active proctype stream() {
  byte kernel;
  for (kernel : 0 .. kKernels - 1) {
    atomic { queueAbandoned = false; warps = 3; run dispatcher(kernel); run mover(); run postWarp() }
    warps == 0
  }
}

active proctype source() {
  byte count;
  for (count : 1 .. kMessages) {
    if
    :: d_step { inHead + kSlots >= count; inData[count % kSlots] = count; inFlag[count % kSlots] = count }
    :: peersMayDie -> break
    fi
  }
}

active proctype sink() {
  byte received;
  do
  :: received < kMessages && requests[(received + 1) % kSlots] == received + 1 ->
     received++;
     assert(outData[received % kSlots] == received + received);
     outHead = received
  :: peersMayDie -> break
  :: received == kMessages -> break
  od
}

/* Either nothing goes wrong, or peers may die and the abort comes, before or after. */
active proctype failures() {
  if
  :: skip
  :: peersMayDie = true; stopRequested = true
  fi
}
