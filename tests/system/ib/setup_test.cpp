// Finding ports and GIDs, and what is said of bad settings.
#include <filesystem>

#include "device/backend.h"
#include "rig.h"
#include "transport/net/ib/options.h"
#include "transport/net/network.h"

namespace test {
namespace {

using namespace tutti;
using verbs_double::gidEntry;
using verbs_double::Port;

std::unique_ptr<Network> openNetwork(std::optional<int> trafficClass = {}) {
  return openIbNetwork(*openDevice(Backend::host, 0), Settings::fromEnvironment(), trafficClass);
}

// As an mlx5 HCA lists them: each address once for each version, with a gap where one was removed.
ib::GidTable mixedTable() {
  return {gidEntry(0, "fe80::1", IBV_GID_TYPE_ROCE_V1),         gidEntry(1, "fe80::1", IBV_GID_TYPE_ROCE_V2),
          gidEntry(2, "::ffff:10.1.2.3", IBV_GID_TYPE_ROCE_V1), gidEntry(3, "::ffff:10.1.2.3", IBV_GID_TYPE_ROCE_V2),
          gidEntry(6, "fd00:0:0:7::3", IBV_GID_TYPE_ROCE_V1),   gidEntry(7, "fd00:0:0:7::3", IBV_GID_TYPE_ROCE_V2),
          gidEntry(8, "::ffff:10.9.0.3", IBV_GID_TYPE_ROCE_V1), gidEntry(9, "::ffff:10.9.0.3", IBV_GID_TYPE_ROCE_V2)};
}

uint32_t indexFor(const ib::GidOptions& options) { return ib::chooseRoceGid(mixedTable(), options, "port").gid_index; }

TEST(Gid, IsTheFirstOfTheWantedVersionFamilyAndRange) {
  EXPECT_EQ(indexFor({}), 3);
  EXPECT_EQ(indexFor({.roceVersion = 1}), 2);
  EXPECT_EQ(indexFor({.family = AF_INET6}), 7);
  EXPECT_EQ(indexFor({.range = ib::Subnet::parse("10.8.0.0/15")}), 9);
  EXPECT_EQ(indexFor({.family = AF_INET6, .roceVersion = 1, .range = ib::Subnet::parse("fd00::/61")}), 6);
  EXPECT_EQ(indexFor({.index = 1}), 1);
}

TEST(Gid, IsTheFirstEntryWithAWarningWhenNoneIsInRange) {
  const InternalLog log("WARN");
  EXPECT_EQ(indexFor({.range = ib::Subnet::parse("10.8.0.0/16")}), 0);
  expectLine(log.text(), R"(no RoCE v2 GID for IPv4 in NCCL_IB_ADDR_RANGE=10.8.0.0/16.*\[9\] ::ffff:10.9.0.3.*GID 0)");
  expectThrow(ncclSystemError, "it has no GID.*NCCL_IB_HCA", [] { ib::chooseRoceGid({}, {}, "port"); });
}

TEST(Gid, OnInfinibandIsTheFirstUnderAnySubnetPrefix) {
  const ib::GidTable table = {gidEntry(0, "fec0::1", IBV_GID_TYPE_IB), gidEntry(1, "fec0::2", IBV_GID_TYPE_IB)};
  EXPECT_EQ(ib::chooseInfinibandGid(table, "port").gid_index, 0);
}

class Discovery : public OnRig {
 protected:
  // The list in the "Using" line.
  static std::string portsUsedWith(const char* hca) {
    const Variable list("NCCL_IB_HCA", hca);
    const InternalLog log;
    openNetwork();
    const std::string text = log.text();
    const size_t start = text.find("NET/IB : Using ") + 15;
    return text.substr(start, text.find(" [RO]") - start);
  }

  static void useMixedHcas() {
    editScene([](Scene& now) {
      now.hcas = {{"mlx5_0", {Port::infiniband(4), Port::infiniband(5)}},
                  {"mlx5_1", {Port::roce(1)}},
                  {"mlx5_10", {Port::roce(2)}}};
    });
  }
};

TEST_F(Discovery, LogsEveryActivePort) {
  const InternalLog log;
  const auto network = openNetwork();
  EXPECT_STREQ(network->name(), "IB");
  EXPECT_EQ(network->nicCount(), 2);
  EXPECT_FALSE(network->reachesGpuMemory(0, true) || network->reachesGpuMemory(0, false));
  expectLine(log.text(),
             R"(NCCL INFO NET/IB : Using \[0\][a-z]+1+:1/RoCE \[1\][a-z]+1+:1/RoCE \[RO\]; OOB lo:127.0.0.1<0>$)");

  set("NCCL_IB_PCI_RELAXED_ORDERING", "0");
  openNetwork();
  expectLine(log.text(), "/RoCE ; OOB lo:");
}

TEST_F(Discovery, FindsNothingOnAMachineWithoutDevices) {
  NEEDS_THE_DOUBLE();
  std::error_code absent;
  const bool kernelHasSome = !std::filesystem::is_empty("/sys/class/infiniband", absent) && !absent;
  editScene([](Scene& now) { now.hcas.clear(); });
  if (kernelHasSome)
    return expectThrow(ncclSystemError, "libibverbs lists none.*/dev/infiniband", [] { openNetwork(); });
  const InternalLog log;
  EXPECT_EQ(openNetwork(), nullptr);
  expectLine(log.text(), R"(NCCL INFO NET/IB : No device found\.$)");
}

TEST_F(Discovery, FollowsTheGrammarOfHcaLists) {
  NEEDS_THE_DOUBLE();
  useMixedHcas();
  EXPECT_EQ(portsUsedWith("mlx5"), "[0]mlx5_0:1/IB [1]mlx5_0:2/IB [2]mlx5_1:1/RoCE [3]mlx5_10:1/RoCE");
  EXPECT_EQ(portsUsedWith("mlx5_1"), "[0]mlx5_1:1/RoCE [1]mlx5_10:1/RoCE");
  EXPECT_EQ(portsUsedWith("=mlx5_1,mlx5_0:2"), "[0]mlx5_0:2/IB [1]mlx5_1:1/RoCE");
  EXPECT_EQ(portsUsedWith("=mlx5_1::0:0,mlx5_0:2:1"), "[0]mlx5_0:2/IB [1]mlx5_1:1/RoCE");
  EXPECT_EQ(portsUsedWith("^mlx5_1"), "[0]mlx5_0:1/IB [1]mlx5_0:2/IB");
  EXPECT_EQ(portsUsedWith("^=mlx5_1,mlx5_0:1"), "[0]mlx5_0:2/IB [1]mlx5_10:1/RoCE");
}

TEST_F(Discovery, LogsAPrefixThatAlsoSelectsAnotherHca) {
  const InternalLog log;
  for (const std::string& harmless : {"=" + hcaName(0), hcaName(0) + "," + hcaName(1), hcaName(0).substr(0, 2)}) {
    set("NCCL_IB_HCA", harmless);
    openNetwork();
  }
  EXPECT_EQ(countLines(log.text(), "prefix"), 0);
  set("NCCL_IB_HCA", hcaName(0));
  EXPECT_EQ(openNetwork()->nicCount(), 2);
  expectLine(log.text(), concat(hcaName(0), " in NCCL_IB_HCA is a prefix, so it also selects ", hcaName(1), ":1.*="));
}

TEST_F(Discovery, ListsThePortsWhenTheHcaListMatchesNone) {
  for (const std::string& list : {std::string("mlx4_0"), hcaName(0) + ":2"}) {
    set("NCCL_IB_HCA", list);
    expectThrow(ncclInvalidUsage, concat("NCCL_IB_HCA=", list, " matches no .*", hcaName(1), R"(:1 \(active\).*unset)"),
                [] { openNetwork(); });
  }
}

TEST_F(Discovery, ListsTheGidsAndFindsOneWhenNoPortHasTheIndex) {
  set("NCCL_IB_HCA", hcaName(1));
  set("NCCL_IB_GID_INDEX", "9");
  const InternalLog log("WARN");
  EXPECT_EQ(openNetwork()->nicCount(), 1);
  expectLine(log.text(), concat("NCCL_IB_GID_INDEX=9 is an empty entry of ", hcaName(1),
                                R"(:1 .*\[1\] ::ffff:10.77.0.2 \(RoCE v2\).*it is ignored)"));
}

TEST_F(Discovery, LeavesOutOnlyThePortThatHasNoAddress) {
  NEEDS_THE_DOUBLE();
  useMixedHcas();
  editScene([](Scene& now) { now.hcas[1].ports[0].gids.pop_back(); });
  for (const char* index : {"1", "-1"}) {
    set("NCCL_IB_GID_INDEX", index);
    EXPECT_EQ(portsUsedWith("mlx5"), "[0]mlx5_0:1/IB [1]mlx5_0:2/IB [2]mlx5_10:1/RoCE");
  }
  EXPECT_EQ(portsUsedWith("=mlx5_1,mlx5_10"), "[0]mlx5_1:1/RoCE [1]mlx5_10:1/RoCE");
}

TEST_F(Discovery, OpensEachHcaOnceInAProcess) {
  NEEDS_THE_DOUBLE();
  std::vector<std::unique_ptr<Network>> networks(50);
  for (auto& network : networks) network = openNetwork();
  EXPECT_EQ(scene().openDevices, 2);
  networks.clear();
  EXPECT_EQ(scene().openDevices, 0);
}

TEST_F(Discovery, SaysSoWhenEveryPortIsDown) {
  setLinks(false);
  expectThrow(ncclSystemError, concat("No RDMA port is active.*", hcaName(0), R"(:1 \(down\).*cable)"),
              [] { openNetwork(); });
  setLinks(true);
}

TEST_F(Discovery, LeavesAnIdlePortOutAndWarnsIfItWasAskedFor) {
  NEEDS_THE_DOUBLE();
  useMixedHcas();
  editScene([](Scene& now) { now.hcas[0].ports[1].state = IBV_PORT_INIT; });
  const InternalLog log("WARN");
  EXPECT_EQ(openNetwork()->nicCount(), 3);
  EXPECT_EQ(countLines(log.text(), "WARN"), 0);
  set("NCCL_IB_HCA", "mlx5_0");
  EXPECT_EQ(openNetwork()->nicCount(), 1);
  expectLine(log.text(), "WARN NET/IB : mlx5_0:2 is waiting for a subnet manager, so it is left out");
}

TEST_F(Discovery, ReplacesValuesThatAQueuePairCannotHoldAndKeepsTheNetwork) {
  struct Case {
    const char* name;
    const char* value;
    const char* correction;
  };
  for (const Case& bad : std::initializer_list<Case>{{"NCCL_IB_TC", "256", "0 to 255, so 0 is"},
                                                     {"NCCL_IB_SL", "16", "0 to 15, so 0 is"},
                                                     {"NCCL_IB_TIMEOUT", "-2", "0 to 31, so 20 is"},
                                                     {"NCCL_IB_RETRY_CNT", "13", "0 to 7, so 7 is"},
                                                     {"NCCL_IB_QPS_PER_CONNECTION", "0", "1 to 128, so 1 is"},
                                                     {"NCCL_IB_GID_INDEX", "256", "0 to 255, so -1 is"},
                                                     {"NCCL_IB_ROCE_VERSION_NUM", "3", "1 to 2, so 2 is"},
                                                     {"NCCL_IB_PCI_RELAXED_ORDERING", "3", "0 to 2, so 2 is"},
                                                     {"NCCL_IB_PKEY", "32769", "not the key itself.*ignored"},
                                                     {"NCCL_IB_ADDR_FAMILY", "IPv4", "so AF_INET is"},
                                                     {"NCCL_IB_ADDR_RANGE", "10.1.0.0", "10.1.0.0/16.*ignored"},
                                                     {"NCCL_IB_ADDR_RANGE", "10.1.0.0/33", "10.1.0.0/16.*ignored"}}) {
    const Variable variable(bad.name, bad.value);
    const InternalLog log("WARN");
    EXPECT_EQ(openNetwork()->nicCount(), 2);
    expectLine(log.text(), concat("WARN .*", bad.name, '=', bad.value, " .*", bad.correction));
  }
  const InternalLog log("WARN");
  EXPECT_EQ(openNetwork(300)->nicCount(), 2);
  expectLine(log.text(), "trafficClass=300 .*0 to 255");
}

TEST_F(Discovery, ReadsMinusOneAsUnsetAndALongTimeoutAsEndless) {
  set("NCCL_IB_TC", "-1");
  set("NCCL_IB_SL", "-1");
  set("NCCL_IB_TIMEOUT", "50");
  const ib::Options options = ib::Options::from(Settings::fromEnvironment(), 3);
  EXPECT_EQ(options.trafficClass, 3);
  EXPECT_EQ(options.serviceLevel, 3);
  EXPECT_EQ(options.timeout, 0);
  EXPECT_TRUE(options.corrections.empty());
}

}  // namespace
}  // namespace test
