// Connections: what reaches their queue pairs, how they carry messages, how they fail, and GPUDirect RDMA.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <random>
#include <thread>

#include "base/wire.h"
#include "device/backend.h"
#include "end.h"
#include "rig.h"
#include "transport/net/ib/ib_network.h"

namespace test {
namespace {

using namespace tutti;
using verbs_double::Port;

constexpr size_t kSlotBytes = 16 * kKiB;

std::vector<std::byte> contentsOf(uint64_t message) {
  constexpr std::array<size_t, 7> kSizes = {1000, 1, kSlotBytes, 127, 129, 4097, 256};
  std::minstd_rand random(message + 1);
  std::vector<std::byte> bytes(kSizes[message % kSizes.size()]);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() % 255 + 1);
  return bytes;
}

// A sender on one HCA and a receiver on the other.
class Link : public OnRig {
 protected:
  std::unique_ptr<Network> openOn(int hca, std::optional<int> trafficClass = {}) {
    const Variable list("NCCL_IB_HCA", "=" + hcaName(hca));
    return openIbNetwork(*host_, Settings::fromEnvironment(), trafficClass);
  }

  void openEnds(bool receivesOnGpu = false, std::optional<int> trafficClass = {}) {
    sender_.reset();
    receiver_.reset();
    networks_ = {openOn(0, trafficClass), openOn(1, trafficClass)};
    sender_.emplace(*networks_[0], true, kSlotBytes);
    receiver_.emplace(*networks_[1], false, kSlotBytes, receivesOnGpu);
  }

  void open(bool receivesOnGpu = false, std::optional<int> trafficClass = {}) {
    openEnds(receivesOnGpu, trafficClass);
    join(*sender_, *receiver_);
  }

  void send(uint64_t message) {
    const std::vector<std::byte> bytes = contentsOf(message);
    std::ranges::copy(bytes, sender_->slot(message).begin());
    sender_->connection->post(sender_->slot(message).first(bytes.size()));
  }

  void offer(uint64_t message) {
    std::ranges::fill(receiver_->slot(message), std::byte{0});
    receiver_->connection->post(receiver_->slot(message));
  }

  bool hasArrived(uint64_t message) const {
    std::vector<std::byte> expected = contentsOf(message);
    expected.resize(kSlotBytes);
    return std::ranges::equal(receiver_->slot(message), expected);
  }

  // Keeps both ends as full as they may be, and checks each message the moment that it is reported.
  void stream(uint64_t count) {
    uint64_t sent = 0;
    uint64_t offered = 0;
    uint64_t checked = 0;
    await([&] {
      const uint64_t gone = sender_->connection->poll();
      for (const uint64_t come = receiver_->connection->poll(); checked < come; ++checked) {
        if (!hasArrived(checked)) fail(concat("Message ", checked, " is wrong"));
      }
      while (sent < std::min(count, gone + kSlots)) send(sent++);
      while (offered < checked + kSlots) offer(offered++);
      return checked == count && gone == count;
    });
  }

  static void pollUntilFailure(const End& end) {
    await([&] { return end.connection->poll() == UINT64_MAX; });
  }

  ibv_qp_attr senderAttributes() const { return queryQueuePair(sender_->queuePairs().front().get()); }

  std::shared_ptr<Device> host_ = openDevice(Backend::host, 0);
  std::array<std::unique_ptr<Network>, 2> networks_;
  std::optional<End> sender_;
  std::optional<End> receiver_;
};

TEST_F(Link, HasTheDefaultAttributes) {
  open();
  ASSERT_EQ(sender_->queuePairs().size(), 1);
  const ibv_qp_attr found = senderAttributes();
  EXPECT_EQ(found.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(found.timeout, 20);
  EXPECT_EQ(found.retry_cnt, 7);
  EXPECT_EQ(found.rnr_retry, 7);
  EXPECT_EQ(found.min_rnr_timer, 12);
  EXPECT_EQ(found.path_mtu, IBV_MTU_4096);
  EXPECT_EQ(found.ah_attr.is_global, 1);
  EXPECT_EQ(found.ah_attr.grh.hop_limit, onDouble() ? 255 : 64);  // On RoCE v2, Linux puts the route's TTL there.
  EXPECT_EQ(found.ah_attr.grh.traffic_class, 0);
  EXPECT_EQ(found.ah_attr.grh.sgid_index, 1);
  EXPECT_EQ(ib::textOf(found.ah_attr.grh.dgid), "::ffff:10.77.0.2");
}

TEST_F(Link, GivesTheVariablesToEveryQueuePair) {
  set("NCCL_IB_QPS_PER_CONNECTION", "3");
  set("NCCL_IB_TC", "106");
  set("NCCL_IB_TIMEOUT", "18");
  set("NCCL_IB_RETRY_CNT", "5");
  set("NCCL_IB_GID_INDEX", "0");
  open(false, 7);
  for (const End* end : {&*sender_, &*receiver_}) {
    ASSERT_EQ(end->queuePairs().size(), 3);
    for (const ib::QueuePair& pair : end->queuePairs()) {
      const ibv_qp_attr found = queryQueuePair(pair.get());
      EXPECT_EQ(found.ah_attr.grh.traffic_class, 106);
      EXPECT_EQ(found.timeout, 18);
      EXPECT_EQ(found.retry_cnt, 5);
      EXPECT_EQ(found.ah_attr.grh.sgid_index, 0);
      EXPECT_TRUE(ib::textOf(found.ah_attr.grh.dgid).starts_with("fe80::"));
    }
  }
  stream(10);
}

// Soft-RoCE has one partition key, and forgets the service level.
TEST_F(Link, TakesItsLevelAndClassFromTheConfigUnlessTheyAreSet) {
  NEEDS_THE_DOUBLE();
  open(false, 3);
  EXPECT_EQ(senderAttributes().ah_attr.sl, 3);
  EXPECT_EQ(senderAttributes().ah_attr.grh.traffic_class, 3);
  open(false, 106);
  EXPECT_EQ(senderAttributes().ah_attr.sl, 0);
  set("NCCL_IB_SL", "5");
  set("NCCL_IB_PKEY", "2");
  open(false, 3);
  EXPECT_EQ(senderAttributes().ah_attr.sl, 5);
  EXPECT_EQ(senderAttributes().pkey_index, 2);
}

TEST_F(Link, FindsItsGidByFamilyVersionAndRange) {
  NEEDS_THE_DOUBLE();
  editScene([](Scene& now) {
    for (const int hca : {0, 1}) {
      std::vector<ibv_gid_entry>& gids = now.hcas[hca].ports[0].gids;
      gids.push_back(verbs_double::gidEntry(2, concat("fd01::", hca + 1), IBV_GID_TYPE_ROCE_V1));
      gids.push_back(verbs_double::gidEntry(4, concat("fd02::", hca + 1), IBV_GID_TYPE_ROCE_V2));
      gids.push_back(verbs_double::gidEntry(5, concat("fd02::", hca + 1), IBV_GID_TYPE_ROCE_V1));
    }
  });
  set("NCCL_IB_ADDR_FAMILY", "AF_INET6");
  set("NCCL_IB_ROCE_VERSION_NUM", "1");
  set("NCCL_IB_ADDR_RANGE", "fd02::/64");
  open();
  EXPECT_EQ(senderAttributes().ah_attr.grh.sgid_index, 5);
}

TEST_F(Link, OnInfinibandGoesByLidAtTheSmallerMtu) {
  NEEDS_THE_DOUBLE();
  for (const bool needsHeader : {false, true}) {
    editScene([&](Scene& now) {
      now.hcas[0].ports = {Port::infiniband(4)};
      now.hcas[1].ports = {Port::infiniband(9)};
      now.hcas[1].ports[0].mtu = IBV_MTU_1024;
      now.hcas[1].ports[0].flags = needsHeader ? IBV_QPF_GRH_REQUIRED : 0;
    });
    open();
    EXPECT_EQ(senderAttributes().ah_attr.dlid, 9);
    EXPECT_EQ(senderAttributes().ah_attr.is_global, needsHeader);
    EXPECT_EQ(senderAttributes().path_mtu, IBV_MTU_1024);
    stream(10);
  }
}

TEST_F(Link, RefusesToJoinInfinibandToRoce) {
  NEEDS_THE_DOUBLE();
  editScene([](Scene& now) { now.hcas[0].ports = {Port::infiniband(4)}; });
  expectThrow(ncclInvalidUsage, R"(\(LID 4\) cannot reach rank 1 on b \(GID ::ffff:10.77.0.2\).*NCCL_IB_HCA)",
              [&] { open(); });
}

TEST_F(Link, CarriesMessagesInOrderOverAnyNumberOfQueuePairs) {
  for (const auto& [pairs, split] : {std::pair{"1", "0"}, {"3", "0"}, {"16", "0"}, {"5", "1"}}) {
    set("NCCL_IB_QPS_PER_CONNECTION", pairs);
    set("NCCL_IB_SPLIT_DATA_ON_QPS", split);
    open();
    stream(100);
  }
}

TEST_F(Link, RotatesMessagesOverItsQueuePairsOrSplitsThem) {
  NEEDS_THE_DOUBLE();
  using Sizes = std::vector<uint32_t>;
  const auto sizesOn = [&](int pair) { return scene().writeSizes[sender_->queuePairs()[pair].number()]; };
  set("NCCL_IB_QPS_PER_CONNECTION", "3");
  open();
  stream(4);
  EXPECT_EQ(sizesOn(0), Sizes({1000, 127}));
  EXPECT_EQ(sizesOn(1), Sizes({1}));
  EXPECT_EQ(sizesOn(2), Sizes({kSlotBytes}));

  set("NCCL_IB_SPLIT_DATA_ON_QPS", "1");
  open();
  stream(2);
  EXPECT_EQ(sizesOn(0), Sizes({384, 0}));
  EXPECT_EQ(sizesOn(1), Sizes({384, 1}));
  EXPECT_EQ(sizesOn(2), Sizes({232, 0}));
}

TEST_F(Link, KeepsEverySlotInFlightAtOnce) {
  NEEDS_THE_DOUBLE();
  open();
  for (int message = 0; message < kSlots; ++message) offer(message);
  await([&] { return scene().sendsDelivered == kSlots; });
  editScene([](Scene& now) { now.paused = true; });
  for (int message = 0; message < kSlots; ++message) send(message);
  EXPECT_EQ(sender_->connection->poll(), 0);
  EXPECT_EQ(scene().writesPosted, kSlots);

  editScene([](Scene& now) { now.paused = false; });
  await([&] { return receiver_->connection->poll() == kSlots; });
  for (int message = 0; message < kSlots; ++message) EXPECT_TRUE(hasArrived(message));
}

TEST_F(Link, SharesOneRegistrationOfItsSlotsWhileAnyConnectionNeedsIt) {
  NEEDS_THE_DOUBLE();
  for (const bool relaxed : {true, false}) {
    set("NCCL_IB_PCI_RELAXED_ORDERING", relaxed ? "2" : "0");
    const auto network = openOn(0);
    const Mapping slots(kSlotBytes);
    std::vector<std::unique_ptr<Connection>> connections;
    for (const bool sends : {true, false, true}) {
      connections.push_back(network->open({sends, 0, "a peer", {slots.data(), slots.size()}, false}));
    }
    EXPECT_EQ((scene().access[slots.data()] & IBV_ACCESS_RELAXED_ORDERING) != 0, relaxed);
    for (; !connections.empty(); connections.pop_back()) EXPECT_EQ(scene().registrations[slots.data()], 1);
    EXPECT_EQ(scene().registrations[slots.data()], 0);
  }
}

TEST_F(Link, NamesTheLockedMemoryLimitWhenItIsTooLow) {
  const auto network = openOn(0);
  if (onDouble()) editScene([](Scene& now) { now.limitsLockedMemory = true; });
  rlimit usual{};
  getrlimit(RLIMIT_MEMLOCK, &usual);
  const rlimit low{32 * kKiB, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
  // The limit does not bind root. Capabilities belong to a thread, so this one gives its own up.
  std::jthread([&] {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> none{};
    EXPECT_EQ(syscall(SYS_capset, &header, none.data()), 0);
    expectThrow(ncclSystemError, concat("register 131072 bytes with ", hcaName(0), ".*only 32 KiB.*ulimit -l"),
                [&] { const End end(*network, true, kSlotBytes); });
  }).join();
  setrlimit(RLIMIT_MEMLOCK, &usual);
}

TEST_F(Link, SendsLongMessagesAsPlainWritesWhereRoutingIsAdaptive) {
  NEEDS_THE_DOUBLE();
  using Sizes = std::vector<uint32_t>;
  const auto plainWrites = [&] {
    editScene([](Scene& now) { now.plainWriteSizes.clear(); });
    open();
    stream(7);
    return scene().plainWriteSizes;
  };
  EXPECT_EQ(plainWrites(), Sizes());
  editScene([](Scene& now) {
    now.hcas[0].ports = {Port::infiniband(4)};
    now.hcas[1].ports = {Port::infiniband(9)};
  });
  EXPECT_EQ(plainWrites(), Sizes({kSlotBytes}));
  EXPECT_EQ(scene().writeSizes[sender_->queuePairs()[0].number()], Sizes({1000, 1, 0, 127, 129, 4097, 256}));
  set("NCCL_IB_AR_THRESHOLD", "1000");
  EXPECT_EQ(plainWrites(), Sizes({kSlotBytes, 4097}));
  set("NCCL_IB_ADAPTIVE_ROUTING", "0");
  EXPECT_EQ(plainWrites(), Sizes());
}

TEST_F(Link, HasRoomForEverySlotToBeRoutedAdaptively) {
  set("NCCL_IB_ADAPTIVE_ROUTING", "1");
  set("NCCL_IB_AR_THRESHOLD", "0");
  for (const char* pairs : {"1", "3"}) {
    set("NCCL_IB_QPS_PER_CONNECTION", pairs);
    set("NCCL_IB_SPLIT_DATA_ON_QPS", "1");
    open();
    stream(100);
  }
}

TEST_F(Link, TakesTheEceOptionsThatBothEndsHave) {
  NEEDS_THE_DOUBLE();
  using Options = std::map<uint32_t, uint32_t>;
  const auto agreed = [&](ibv_ece first, ibv_ece second) {
    editScene([&](Scene& now) {
      now.hcas[0].ece = first;
      now.hcas[1].ece = second;
      now.eceOptions.clear();
    });
    open();
    stream(3);
    return scene().eceOptions;
  };
  const Options both = agreed({0x15b3, 0b0111}, {0x15b3, 0b1101});
  EXPECT_EQ(both,
            Options({{sender_->queuePairs()[0].number(), 0b0101}, {receiver_->queuePairs()[0].number(), 0b0101}}));
  EXPECT_EQ(agreed({0x15b3, 1}, {0x14e4, 1}), Options());
  EXPECT_EQ(agreed({0x15b3, 1}, {}), Options());
  EXPECT_EQ(agreed({0x15b3, 1}, {0x15b3, 0}), Options());
  set("NCCL_IB_ECE_ENABLE", "0");
  EXPECT_EQ(agreed({0x15b3, 1}, {0x15b3, 1}), Options());
}

TEST_F(Link, LooksItsPeerUpAgainAfterATimeout) {
  NEEDS_THE_DOUBLE();
  editScene([](Scene& now) { now.lookupsToFail = 4; });
  open();
  stream(3);

  openEnds();
  editScene([](Scene& now) { now.lookupsToFail = INT32_MAX; });
  std::jthread([&](const std::stop_token& stop) {
    expectThrow(ncclInvalidUsage, "aborted",
                [&] { sender_->connection->connect(receiver_->connection->handle(), stop); });
  });  // NOLINT(bugprone-unused-raii): destroying the thread is what stops it.
}

TEST_F(Link, UsesTheGidThatItsPortHasNowAndNotAtInit) {
  NEEDS_THE_DOUBLE();
  openEnds();
  editScene([](Scene& now) {
    now.hcas[0].ports[0].gids[1] = verbs_double::gidEntry(5, "::ffff:10.77.0.8", IBV_GID_TYPE_ROCE_V2);
  });
  sender_.emplace(*networks_[0], true, kSlotBytes);
  join(*sender_, *receiver_);
  EXPECT_EQ(senderAttributes().ah_attr.grh.sgid_index, 5);
  stream(3);
}

TEST_F(Link, FailsAtAFatalEventWhicheverCommunicatorReadsIt) {
  NEEDS_THE_DOUBLE();
  for (const ibv_event_type type :
       {IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_CQ_ERR, IBV_EVENT_DEVICE_FATAL}) {
    open();
    const auto other = openOn(0);
    const End bystander(*other, true, kSlotBytes);
    const uint32_t pair = sender_->queuePairs()[0].number();
    editScene([&](Scene& now) { now.eventsToRaise.emplace_back(pair, type); });
    other->checkEvents();
    expectThrow(ncclSystemError, "rank 1 on b.*fatal event", [&] { sender_->connection->poll(); });
    if (type == IBV_EVENT_DEVICE_FATAL) {
      expectThrow(ncclSystemError, "fatal event", [&] { bystander.connection->poll(); });
    } else {
      EXPECT_EQ(bystander.connection->poll(), 0);
    }
  }
  open();
  stream(3);
}

TEST_F(Link, NamesBothAddressesWhenNothingAnswersAtThePeers) {
  set("TUTTI_INIT_TIMEOUT", "1");
  openEnds();
  auto handle = tutti::wire::decode<ib::EndpointHandle>(receiver_->connection->handle());
  handle.address.gid.raw[15] = 99;
  expectThrow(ncclSystemError,
              concat(R"(Cannot reach rank 1 on b \(GID ::ffff:10.77.0.99\) from )", hcaName(0),
                     R"(:1 \(GID ::ffff:10.77.0.1\).*ping)"),
              [&] { sender_->connection->connect(tutti::wire::encode(handle), {}); });
}

TEST_F(Link, ReportsWhatArrivedBeforeItsSenderWentAndThenTheFailure) {
  set("NCCL_IB_TIMEOUT", "14");
  set("NCCL_IB_RETRY_CNT", "3");
  set("NCCL_IB_QPS_PER_CONNECTION", "2");
  set("NCCL_NET_FORCE_FLUSH", "1");
  for (const bool flushed : {false, true}) {
    open(flushed);
    for (int message = 0; message < 3; ++message) {
      offer(message);
      send(message);
    }
    await([&] { return sender_->connection->poll() == 3; });
    sender_.reset();
    offer(3);
    await([&] { return queryQueuePair(receiver_->queuePairs().front().get()).qp_state == IBV_QPS_ERR; });

    await([&] { return receiver_->connection->poll() == 3; });
    for (int message = 0; message < 3; ++message) EXPECT_TRUE(hasArrived(message));
    offer(4);
    expectThrow(ncclRemoteError,
                concat(hcaName(1), R"(:1 .* rank 0 on a \(GID ::ffff:10.77.0.1\).*status 12 \(transport retry )",
                       "counter exceeded.*NCCL_IB_TIMEOUT=14 and NCCL_IB_RETRY_CNT=3"),
                [&] { pollUntilFailure(*receiver_); });
  }
}

TEST_F(Link, GivesUpOnASilentPeerWhereTheHcaWouldNot) {
  NEEDS_SOFT_ROCE();
  set("NCCL_IB_TIMEOUT", "14");
  open();
  sender_.reset();
  offer(0);
  expectThrow(ncclRemoteError, "rank 0 on a.*nothing was acknowledged for 10 s", [&] { pollUntilFailure(*receiver_); });
}

TEST_F(Link, ReportsItsPortGoingDownAndComingBack) {
  set("NCCL_IB_TIMEOUT", "14");
  set("NCCL_IB_RETRY_CNT", "3");
  open();
  const InternalLog log;
  const auto awaitEvent = [&](const std::string& pattern) {
    await([&] {
      networks_[1]->checkEvents();
      return countLines(log.text(), pattern) > 0;
    });
  };
  setLinks(false);
  awaitEvent(concat("WARN NET/IB : ", hcaName(1), ":1 on .* went down"));
  offer(0);
  expectThrow(ncclRemoteError, concat("rank 0 on a.*status [0-9]+.*", hcaName(1), ":1 is now down"),
              [&] { pollUntilFailure(*receiver_); });
  setLinks(true);
  awaitEvent(concat(hcaName(1), ":1 is active again"));
}

// Host memory stands in for the GPU's here. The collectives' tests use a real GPU where there is one.
class GpuDirect : public Link {
 protected:
  static ib::Gpu gpu(int generation, bool ordersWrites = false) {
    const auto exporter = [](std::span<std::byte> memory) {
      if (onDouble()) editScene([&](Scene& now) { now.pretendGpu = memory; });
      return FileDescriptor(memfd_create("gpu", MFD_CLOEXEC));
    };
    return {generation, ordersWrites, exporter};
  }

  std::unique_ptr<Network> openWith(const ib::Gpu& described) {
    return ib::openNetwork(*host_, described, Settings::fromEnvironment(), {});
  }

  void openOnSlowGpu(bool ordersWrites) {
    if (onDouble()) editScene([](Scene& now) { now.holdsGpuWrites = true; });
    networks_[0] = openOn(0);
    sender_.emplace(*networks_[0], true, kSlotBytes);
    networks_[1] = openWith(gpu(9, ordersWrites));
    receiver_.emplace(*networks_[1], false, kSlotBytes, true);
    join(*sender_, *receiver_);
  }
};

TEST_F(GpuDirect, FlushesBeforeItReportsAReceive) {
  NEEDS_THE_DOUBLE();
  set("NCCL_IB_QPS_PER_CONNECTION", "2");
  openOnSlowGpu(false);
  stream(100);
  EXPECT_GT(scene().reads, 0);
}

TEST_F(GpuDirect, FlushesOnAnyGpuWhenForced) {
  NEEDS_THE_DOUBLE();
  set("NCCL_NET_FORCE_FLUSH", "1");
  openOnSlowGpu(true);
  stream(100);
}

// It also shows that the two tests above would fail without the flush.
TEST_F(GpuDirect, DoesNotFlushOnAGpuThatClaimsToOrderWrites) {
  NEEDS_THE_DOUBLE();
  openOnSlowGpu(true);
  offer(0);
  send(0);
  await([&] { return sender_->connection->poll() + receiver_->connection->poll() == 2; });
  EXPECT_EQ(scene().reads, 0);
  EXPECT_FALSE(hasArrived(0));
}

TEST_F(GpuDirect, FallsBackFromDmaBufToPeermemAndFlushesThroughARealLoopback) {
  NEEDS_SOFT_ROCE();
  const InternalLog log;
  openOnSlowGpu(false);
  expectLine(log.text(), "GPUDirect RDMA is on, by nvidia-peermem, with a flush");
  stream(50);
}

TEST_F(GpuDirect, SaysHowItRegistersOrWhyDataIsStaged) {
  NEEDS_THE_DOUBLE();
  struct Case {
    const char* name;
    const char* value;
    int generation;
    bool hasDmaBuf;
    bool receives;
    bool sends;
    const char* line;
  };
  for (const Case& each : std::initializer_list<Case>{
           {"NCCL_NET_GDR_LEVEL", "PXB", 8, true, true, true, "is on, by DMA-BUF"},
           {"NCCL_NET_GDR_LEVEL", "5", 8, false, true, true, "is on, by nvidia-peermem"},
           {"NCCL_DMABUF_ENABLE", "0", 8, true, true, true, "is on, by nvidia-peermem"},
           {"NCCL_NET_GDR_LEVEL", "LOC", 8, true, false, false, "staged in host memory: NCCL_NET_GDR_LEVEL=LOC"},
           {"NCCL_NET_GDR_LEVEL", "0", 8, true, false, false, "staged in host memory: NCCL_NET_GDR_LEVEL=0"},
           {"NCCL_IB_CUDA_SUPPORT", "0", 8, true, false, false, "staged in host memory: NCCL_IB_CUDA_SUPPORT=0"},
           {"NCCL_NET_GDR_READ", "0", 8, true, true, false, "to send is staged in host memory: NCCL_NET_GDR_READ=0"},
           {"NCCL_NET_GDR_READ", "", 7, true, true, false, "to send is staged in host memory: before Ampere"},
           {"NCCL_NET_GDR_READ", "1", 7, true, true, true, "is on"}}) {
    editScene([&](Scene& now) { now.hasDmaBuf = each.hasDmaBuf; });
    const Variable variable(each.name, each.value);
    const InternalLog log;
    const auto network = openWith(gpu(each.generation));
    EXPECT_EQ(network->reachesGpuMemory(0, false), each.receives) << each.line;
    EXPECT_EQ(network->reachesGpuMemory(0, true), each.sends) << each.line;
    expectLine(log.text(), each.line);
  }
}

TEST_F(GpuDirect, IsLostOnlyOnTheHcaThatRefusesGpuMemory) {
  NEEDS_THE_DOUBLE();
  editScene([](Scene& now) { now.hcas[0].takesGpuMemory = false; });
  const InternalLog log("WARN");
  const auto network = openWith(gpu(9));
  EXPECT_FALSE(network->reachesGpuMemory(0, false) || network->reachesGpuMemory(0, true));
  EXPECT_TRUE(network->reachesGpuMemory(1, false) && network->reachesGpuMemory(1, true));
  expectLine(log.text(), "WARN NET/IB : Links that use double1 are staged in host memory");
}

TEST_F(GpuDirect, GivesBothReasonsWhenGpuMemoryCannotBeRegistered) {
  NEEDS_THE_DOUBLE();
  editScene([](Scene& now) { now.hasDmaBuf = now.hasPeermem = false; });
  const InternalLog log;
  EXPECT_FALSE(openWith(gpu(9))->reachesGpuMemory(0, false));
  expectLine(log.text(), "staged in host memory.*DMA-BUF: .*not supported.*nvidia-peermem: .*Bad address.*modprobe");
}

}  // namespace
}  // namespace test
