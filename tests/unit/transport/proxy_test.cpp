// The proxy's credits and pooling, against connections that the test completes by hand.
#include "transport/net/proxy.h"

#include <gtest/gtest.h>

namespace tutti {
namespace {

struct ManualConnection : Connection {
  std::string handle() const override { return {}; }
  void connect(const std::string& /*peerHandle*/, const std::stop_token& /*stop*/) override {}
  void finish(const std::stop_token& /*stop*/) override {}
  void post(std::span<std::byte> memory) override { posts.push_back(memory); }
  uint64_t poll() override {
    if (closed) throw Error(ncclRemoteError, "closed");
    return completed;
  }

  std::vector<std::span<std::byte>> posts;
  uint64_t completed = 0;
  bool closed = false;
};

constexpr uint32_t kStride = LinkFormat{kSlotUnit}.slotStride();

// A proxied FIFO with two routes. The test plays the executor.
struct Bench {
  Bench(bool sends, bool pooled) : fifo(counters, slots.data(), kStride, sends, pooled) {
    for (ManualConnection& peer : peers) fifo.openRoute(fifo.reserveRoute(), peer);
  }

  void fill(uint32_t route, uint64_t count, Protocol protocol, uint32_t bytes) {
    const LinkEnd end{slots.data(), nullptr, nullptr, nullptr, counters.requests, route};
    const SlotRef slot = end.sendSlot(count, {kSlotUnit, ~0U}, protocol, bytes);
    *slot.counter = slot.posted;
  }
  void want(uint32_t route, uint64_t count) { counters.requests[0] = ProxyRequest::wanted(route, count).word; }

  ProxyCounters counters{};
  std::array<std::byte, kSlots * kStride> slots{};
  std::array<ManualConnection, 2> peers;
  ProxiedFifo fifo;
};

TEST(Proxy, SendsOnlyFilledSlotsAsWholeLinesAndKeepsSeveralInFlight) {
  Bench bench(true, false);
  EXPECT_FALSE(bench.fifo.progress());
  bench.fill(0, 1, Protocol::simple, 9);
  bench.fill(0, 2, Protocol::ll, 9);
  bench.fill(0, 3, Protocol::ll128, 121);
  EXPECT_TRUE(bench.fifo.progress());
  ASSERT_EQ(bench.peers[0].posts.size(), 3U);
  EXPECT_EQ(bench.peers[0].posts[0].size(), kSlotHeaderBytes + 9);
  EXPECT_EQ(bench.peers[0].posts[1].size(), kSlotHeaderBytes + 32);
  EXPECT_EQ(bench.peers[0].posts[2].size(), kSlotHeaderBytes + 256);
  EXPECT_EQ(bench.counters.fromProxy, 0U);
  EXPECT_TRUE(bench.fifo.hasUnsent());
  bench.peers[0].completed = 3;
  bench.fifo.progress();
  EXPECT_EQ(bench.counters.fromProxy, 3U);
  EXPECT_FALSE(bench.fifo.hasUnsent());
}

TEST(Proxy, APooledSlotIsFreedOnlyAfterThoseBeforeIt) {
  Bench bench(true, true);
  bench.fill(0, 1, Protocol::simple, 4);
  bench.fill(1, 2, Protocol::simple, 4);
  bench.peers[1].completed = 1;
  bench.fifo.progress();
  EXPECT_EQ(bench.peers[1].posts.size(), 1U);
  EXPECT_EQ(bench.counters.fromProxy, 0U);
  bench.peers[0].completed = 1;
  bench.fifo.progress();
  EXPECT_EQ(bench.counters.fromProxy, 2U);
}

TEST(Proxy, GivesCreditOnlyForSlotsThatTheExecutorHasRead) {
  Bench bench(false, false);
  bench.want(0, 100);
  bench.peers[0].completed = kSlots;
  bench.fifo.progress();
  bench.fifo.progress();
  EXPECT_EQ(bench.peers[0].posts.size(), size_t{kSlots});
  bench.counters.fromExecutor = 3;
  bench.fifo.progress();
  EXPECT_EQ(bench.peers[0].posts.size(), size_t{kSlots} + 3);
}

TEST(Proxy, APoolGivesAPeerNoMoreSlotsThanTheExecutorWantsOfIt) {
  Bench bench(false, true);
  bench.want(1, 3);
  bench.peers[1].completed = 3;
  bench.fifo.progress();
  bench.want(0, 4);
  bench.fifo.progress();
  EXPECT_EQ(bench.peers[1].posts.size(), 3U);
  ASSERT_EQ(bench.peers[0].posts.size(), 1U);
  EXPECT_EQ(bench.peers[0].posts[0].data(), &bench.slots[4 * kStride]);
}

TEST(Proxy, AClosedConnectionIsAnErrorOnlyOnceItIsNeeded) {
  Bench bench(false, false);
  bench.peers[0].closed = true;
  EXPECT_NO_THROW(bench.fifo.progress());
  bench.want(0, 1);
  EXPECT_THROW(bench.fifo.progress(), Error);
}

TEST(ProxyRequest, AWantedCountSurvivesTheWrapOfItsField) {
  for (const uint64_t count : {uint64_t{5}, (uint64_t{1} << 40) - 1, uint64_t{1} << 40, (uint64_t{3} << 40) + 2}) {
    EXPECT_EQ(ProxyRequest::wanted(77, count).wantedCount(count - 4), count);
    EXPECT_EQ(ProxyRequest::wanted(77, count).wantedCount(count + 8), count);
  }
}

}  // namespace
}  // namespace tutti
