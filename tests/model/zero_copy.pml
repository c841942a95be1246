/* Zero copy (src/exec/buffer_exchange.h): an in-place AllReduce, in which any rank may be stopped at any moment.
 *
 * A rank that has returned, with success or not, overwrites its buffers at once. Any rank may be frozen for any time,
 * since every interleaving is tried. Without a macro this is the pull mode of both back ends. PUSH is the push mode of
 * a GPU, with its claim word, and HOST_PUSH that of the host, which claims before it reads the checksum.
 *
 * Claims: nobody writes to the buffers of a rank that has returned; a rank that succeeds has the right sums; and a
 * stopped rank returns. Stores land at once, so the fences are not checked. Each BROKEN_ macro takes out a precaution. */

#define kRanks 3
#define kReused 100
#define kSum 7 /* Rank r contributes 1 << r. */
#define others(r) ((1 << kRanks) - 1 - (1 << (r)))
#define has(set, r) (((set) >> (r)) & 1)
#define at(r, other) ((r) * kRanks + (other))

byte data[kRanks * kRanks]; /* By rank and chunk. */
bool hasReturned[kRanks];

/* Each of these is a set of senders, by receiver. */
byte exchanges[kRanks], withdrawals[kRanks], claims[kRanks], progress[kRanks], releases[kRanks];

/* A rank notices a stop only where it waits. It may be stopped whenever it does, and otherwise waits for ever. */
inline await(condition) {
  if
  :: condition
  :: true -> goto stopped
  fi
}

inline store(owner, chunk, value) {
  atomic {
    assert(!hasReturned[owner]);
    data[at(owner, chunk)] = value
  }
}

#define eachPeer(action) for (peer : 0 .. kRanks - 1) { if :: peer != me -> action :: else fi }

proctype rank(byte me) {
  byte peer, sum;
  bool isSuccess;

  atomic { eachPeer(exchanges[peer] = exchanges[peer] | 1 << me) }
#if defined(PUSH)
  /* The atomic maximum claims a buffer and learns of its withdrawal in one step. */
  eachPeer(atomic { claims[me] = claims[me] | 1 << peer; sum = sum | (withdrawals[me] & 1 << peer) });
#if defined(BROKEN_DEAF_CLAIM)
  sum = 0;
#endif
  if
  :: sum == 0 && exchanges[me] == others(me)
  :: true -> claims[me] = 0; goto stopped /* It sees a withdrawal or a stop, and drops its claims. */
  fi;
#elif defined(HOST_PUSH)
  await(exchanges[me] == others(me));
#if !defined(BROKEN_LATE_CLAIM)
  claims[me] = others(me);
#endif
  if
  :: withdrawals[me] != 0 -> claims[me] = 0; goto stopped
  :: else
  fi;
  claims[me] = others(me);
#else
  await(exchanges[me] == others(me));
#endif

  sum = data[at(me, me)];
  eachPeer(sum = sum + data[at(peer, me)]);
  store(me, me, sum);

#if defined(PUSH) || defined(HOST_PUSH)
  eachPeer(store(peer, me, sum));
  claims[me] = 0;
#else
  atomic { eachPeer(progress[peer] = progress[peer] | 1 << me) }
#if !defined(BROKEN_NO_PROGRESS)
  await(progress[me] == others(me));
#endif
  eachPeer(store(me, peer, data[at(peer, peer)]));
#if !defined(BROKEN_NO_CHECK)
  await(withdrawals[me] == 0);
#endif
#endif

  atomic { eachPeer(releases[peer] = releases[peer] | 1 << me) }
#if !defined(BROKEN_NO_RELEASE)
  await(releases[me] == others(me));
#endif
  isSuccess = true;
  goto returned;

stopped:
  skip; /* Spin mislays a label that stands before a loop. */
  eachPeer(withdrawals[peer] = withdrawals[peer] | 1 << me);
#if (defined(PUSH) || defined(HOST_PUSH)) && !defined(BROKEN_TIMER)
  eachPeer(!has(claims[peer], me));
#endif

returned:
  skip;
  atomic {
    for (peer : 0 .. kRanks - 1) {
      assert(!isSuccess || data[at(me, peer)] == kSum);
      data[at(me, peer)] = kReused
    }
    hasReturned[me] = true;
    sum = 0
  }
}

init {
  byte each;
  atomic {
    for (each : 0 .. kRanks * kRanks - 1) { data[each] = 1 << each / kRanks }
    for (each : 0 .. kRanks - 1) { run rank(each) }
  }
}
