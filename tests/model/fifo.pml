/* One link (src/transport/link.h) under Simple, or with -DLL under LL, over a wire on which stores overtake each other.
 *
 * Claim: the receiver takes each message whole and in order, and both ends finish.
 * It is scaled down: 2 slots of 2 lines, and flags that wrap after 4 laps, as they do with TUTTI_LL_FLAG_BITS=5.
 * LL128 is LL with longer lines and flags that never wrap. Each BROKEN_ macro takes out one precaution. */

#define kSlots 2
#define kLines 2
#define llFlagMask 7
#define kMessages 21
#define kStores (2 * kSlots * kLines) /* Two laps can be in flight. */

#define llStampsWholeSlot (count > llFlagMask / 2 && (count & llFlagMask / 2) < kSlots)
#define lineAt(count, line) ((count) % kSlots * kLines + (line))

/* What the polling end sees. A message's data is its count, and a stamp's is 0. */
byte data[kSlots * kLines], flag[kSlots * kLines];
byte tail, head;

/* What is on its way. A store to a line is known by its count. */
byte flying[kStores];
bit isStamp[kStores];
byte flyingStores, tailSent, headSent;

/* Stores to lines land in any order, even those to one line: different threads make them. */
active [kStores] proctype wire() {
end:
  do
  :: atomic {
       flying[_pid] != 0;
       flag[_pid % (kSlots * kLines)] = flying[_pid] & llFlagMask;
#ifdef BROKEN_TORN_LINE
     }
     atomic {
#endif
       data[_pid % (kSlots * kLines)] = (isStamp[_pid] -> 0 : flying[_pid]);
       flying[_pid] = 0;
       isStamp[_pid] = false;
       flyingStores--
     }
  od
}

/* A counter has one writer, so its values land in order, but at any time. */
active proctype counters() {
end:
  do
  :: d_step { tail < tailSent; tail++ }
  :: d_step { head < headSent; head++ }
  od
}

#define storeOf(count, line) ((count) % (2 * kSlots) * kLines + (line))
inline store(stamp) {
  d_step {
    flying[storeOf(count, line)] == 0;
    flying[storeOf(count, line)] = count;
    isStamp[storeOf(count, line)] = stamp;
    flyingStores++
  }
}

inline fence() { flyingStores == 0 }

/* Both ends know from the call how many lines each message has. */
chan toSender = [1] of { byte };
chan toReceiver = [kSlots + 2] of { byte };
active proctype calls() {
end:
  do
  :: atomic { nfull(toSender) && nfull(toReceiver); toSender ! 1; toReceiver ! 1 }
  :: atomic { nfull(toSender) && nfull(toReceiver); toSender ! kLines; toReceiver ! kLines }
  od
}

active proctype sender() {
  byte count, lines, line;
  for (count : 1 .. kMessages) {
    toSender ? lines;
#ifdef BROKEN_CREDIT
    head + kSlots + 1 >= count;
#else
    head + kSlots >= count; /* Turn::awaited */
#endif
    for (line : 0 .. lines - 1) { store(false) }
#ifndef LL
#ifndef BROKEN_NO_FENCE
    fence(); /* runPostWarp */
#endif
    tailSent = count
#elif !defined(BROKEN_NO_STAMP)
    if
    :: llStampsWholeSlot ->
       for (line : lines .. kLines - 1) { store(true) }
#ifndef BROKEN_NO_STAMP_FENCE
       fence() /* carryOut */
#endif
    :: else
    fi
#endif
  }
}

active proctype receiver() {
  byte count, lines, line;
  for (count : 1 .. kMessages) {
    toReceiver ? lines;
#ifndef LL
    tail >= count;
#endif
#ifdef BROKEN_EARLY_HEAD
    headSent = count;
#endif
    for (line : 0 .. lines - 1) {
      atomic {
#ifdef LL
        flag[lineAt(count, line)] == (count & llFlagMask);
#endif
        assert(data[lineAt(count, line)] == count)
      }
    }
    headSent = count
  }
}
