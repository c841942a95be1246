// The walk over a message, the protocols' FIFOs on the CPU, and the SIMD reductions.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "algo/registry.h"
#include "base/data_type.h"
#include "exec/bound_lane.h"
#include "exec/host/host_fifo.h"
#include "exec/host/reducer.h"
#include "exec/work.h"

namespace tutti {
namespace {

std::vector<std::byte> randomBytes(std::mt19937& random, size_t count) {
  std::vector<std::byte> bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

TEST(SliceCursor, EachStepVisitsEveryByteOfItsChunkOnce) {
  EXPECT_TRUE(rc::check([] {
    const int chunks = *rc::gen::inRange(1, 6);
    const int channels = *rc::gen::inRange(1, 5);
    Work work{.totalBytes = *rc::gen::inRange<uint64_t>(1, 3000), .sliceBytes = *rc::gen::inRange<uint32_t>(1, 90)};
    work.chunkBytes = roundUp(divideUp(work.totalBytes, chunks), 16);
    work.channelBytes = divideUp(work.chunkBytes, channels);
    std::vector<int> visits(work.totalBytes);
    for (int channel = 0; channel < channels; ++channel) {
      for (SliceCursor cursor(work, channel, chunks); !cursor.done(); cursor.advance()) {
        for (uint32_t byte = 0; byte < cursor.bytes(cursor.step()); ++byte)
          ++visits.at(cursor.step() * work.chunkBytes + cursor.offset() + byte);
      }
    }
    RC_ASSERT(visits == std::vector<int>(work.totalBytes, 1));
  }));
}

std::vector<bool> barriersOf(const Schedule& schedule, Collective collective) {
  const MemoryCells cells(collective, schedule.form, 1, 0, info(collective).hasInPlaceForm());
  return findBarriers(BoundLane(schedule.lanes[0], schedule.form, cells), cells);
}

TEST(Barriers, AreNotNeededWhileEachChunkKeepsItsNumber) {
  const ChannelGraphs graphs(evenNodes(6, 6));
  for (const char* name : {"Ring", "Tree", "RecursiveDoubling", "HalvingDoubling"}) {
    const Schedule schedule = algorithmNamed(name)->schedule({graphs, Collective::allReduce, 1});
    EXPECT_EQ(std::ranges::count(barriersOf(schedule, Collective::allReduce), true), 0) << name;
  }
}

TEST(Barriers, ComeBeforeTheFirstUseOfScratchAndWhereAChunkChangesItsNumber) {
  Lane lane;
  lane.step(0).from(input).to(peer(0));
  lane.step(0).from(input).to(scratch.at({0}));
  lane.step(0).from(scratch.at({0})).to(peer(0));
  lane.step(1).from(input).to(scratch.at({0}));  // It overwrites what the step before reads.
  lane.step(2).from(scratch.at({0})).to(peer(0));
  lane.step(3).from(scratch.at({0})).to(peer(0));  // Two reads do not clash.
  EXPECT_EQ(barriersOf({{.chunks = 4, .scratchChunks = 1}, {lane}}, Collective::allToAll),
            (std::vector{false, true, false, true, true, false}));
}

struct Fifo {
  Fifo(Protocol chosen, uint32_t flagMask) : protocol(chosen), format{kSlotUnit, flagMask} {}

  HostFifo sender(size_t bytes) { return {sending, format, protocol, bytes, 7}; }
  HostFifo receiver(size_t bytes, uint64_t signature = 7) { return {receiving, format, protocol, bytes, signature}; }

  Protocol protocol;
  LinkFormat format;
  alignas(8) std::byte slots[kSlots * (kSlotHeaderBytes + kSlotUnit)]{};
  uint64_t head = 0;
  uint64_t tail = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
  HostPort sending{{slots, &head, &tail, &sent}, 1, true};
  HostPort receiving{{slots, &tail, &head, &received}, 0, false};
};

TEST(HostFifo, DeliversInOrderAndNeverOverrunsTheReceiver) {
  std::mt19937 random(3);
  for (const Protocol protocol : kProtocols) {
    Fifo fifo(protocol, 31);
    std::vector<std::vector<std::byte>> messages;
    std::vector<std::byte> staged(kSlotUnit);
    for (size_t read = 0; read < 1000;) {
      ASSERT_EQ(fifo.sender(1).isAllowed(), messages.size() - read < kSlots);
      ASSERT_EQ(fifo.receiver(1).hasArrived(), read < messages.size());
      if (read < messages.size() && (random() % 2 == 0 || !fifo.sender(1).isAllowed())) {
        const std::vector<std::byte>& expected = messages[read++];
        const HostFifo receiver = fifo.receiver(expected.size());
        ASSERT_TRUE(receiver.hasArrived());
        ASSERT_EQ(std::memcmp(receiver.read(staged.data()), expected.data(), expected.size()), 0);
        receiver.release();
      } else {
        messages.push_back(randomBytes(random, 1 + random() % fifo.format.payloadBytes(protocol)));
        fifo.sender(messages.back().size()).send(messages.back().data());
      }
    }
  }
}

TEST(HostFifo, NeverDeliversTheMessageOfAnotherCall) {
  for (const Protocol protocol : kProtocols) {
    Fifo fifo(protocol, 31);
    const std::array<std::byte, 40> message{};
    fifo.sender(message.size()).send(message.data());
    EXPECT_FALSE(fifo.receiver(message.size(), 8).hasArrived());
    EXPECT_TRUE(fifo.receiver(message.size()).hasArrived());
  }
}

TEST(HostFifo, NoStaleLlLineCarriesTheFlagOfALaterMessage) {
  Fifo fifo(Protocol::ll, 31);
  const std::vector<std::byte> message(fifo.format.payloadBytes(Protocol::ll));
  for (uint64_t count = 1; count < 500; ++count) {
    const SlotRef slot = fifo.receiving.end.receiveSlot(count, fifo.format, Protocol::ll);
    for (size_t word = 0; word < kSlotUnit / 8; ++word)
      ASSERT_NE(reinterpret_cast<const uint64_t*>(slot.data)[word] >> 32, slot.flag) << count;
    const size_t bytes = count % 101 == 3 ? message.size() : 1;
    fifo.sender(bytes).send(message.data());
    fifo.receiver(bytes).release();
  }
}

// The API's tests hold the widest level to an independent reference. This holds the others to it.
// The distance between the two decides the direction, and the destination's alignment the ends.
TEST(CopyPastCache, CopiesExactlyItsRangeAtAnyDistance) {
  std::vector<std::byte> source(8192);
  for (size_t index = 0; index < source.size(); ++index) source[index] = static_cast<std::byte>(scramble(index));
  for (size_t from = 0; from < 4096; from += 499) {
    for (const size_t bytes : {0, 1, 63, 64, 129, 4000}) {
      const size_t to = from % 67;
      std::vector<std::byte> actual(4200, std::byte{0xa5});
      std::vector<std::byte> expected = actual;
      std::copy_n(&source[from], bytes, &expected[to]);
      copyPastCache(&actual[to], &source[from], bytes);
      EXPECT_TRUE(actual == expected) << bytes << " bytes from " << from;
    }
  }
}

TEST(Reducer, EverySimdLevelGivesTheSameBits) {
  const SimdLevel best = chooseSimdLevel(Settings::fromEnvironment());
  if (best == SimdLevel::portable) GTEST_SKIP() << "this CPU has only the portable level";
  std::mt19937 random(5);
  for (uint8_t type = 0; type < ncclNumTypes; ++type) {
    for (const Operator op : {Operator::sum, Operator::product, Operator::max, Operator::min}) {
      const size_t size = kDataTypes[type].bytes;
      std::vector<std::byte> a = randomBytes(random, 1001 * size);
      const std::vector<std::byte> b = randomBytes(random, a.size());
      // Of two NaNs either may survive, so one side has none.
      for (size_t top = size - 1; top < a.size(); top += size) a[top] &= std::byte{0xbf};
      const Reduction reduction{.type = type, .elementBytes = static_cast<uint8_t>(size), .op = op};
      std::vector<std::byte> expected(a.size(), std::byte{0xa5});
      reducerFor(best).combine(reduction, expected.data(),
                               std::array<const std::byte*, 3>{a.data(), b.data(), a.data()}, a.size());
      for (int level = 0; level < static_cast<int>(best); ++level) {
        std::vector<std::byte> inPlace = a;
        reducerFor(static_cast<SimdLevel>(level))
            .combine(reduction, inPlace.data(),
                     std::array<const std::byte*, 3>{inPlace.data(), b.data(), inPlace.data()}, a.size());
        EXPECT_TRUE(inPlace == expected) << kDataTypes[type].name << " op " << static_cast<int>(op) << " level "
                                         << level;
      }
    }
  }
}

}  // namespace
}  // namespace tutti
