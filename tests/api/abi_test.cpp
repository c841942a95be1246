// The binary interface that programs built against NCCL rely on.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <nccl_device.h>
#include <tutti.h>

#include "support/check.h"
#include "support/team.h"

namespace test {
namespace {

static_assert(sizeof(ncclUniqueId) == 128);
static_assert(sizeof(ncclResult_t) == 4 && sizeof(ncclDataType_t) == 4 && sizeof(ncclRedOp_t) == 4);
static_assert(sizeof(ncclSimInfo_t) == 24 && offsetof(ncclSimInfo_t, estimatedTime) == 16);
static_assert(sizeof(ncclConfig_t) == 120 && offsetof(ncclConfig_t, blocking) == 16);
static_assert(offsetof(ncclConfig_t, netName) == 32 && offsetof(ncclConfig_t, commName) == 48);
static_assert(offsetof(ncclConfig_t, nvlinkCentricSched) == 76);
static_assert(offsetof(ncclConfig_t, graphUsageMode) == 80 && offsetof(ncclConfig_t, nvlsHostMode) == 112);
static_assert(sizeof(ncclCollConfig_t) == 72 && offsetof(ncclCollConfig_t, algSelection) == 40);
static_assert(offsetof(ncclCollConfig_t, CTAPolicy) == 52 && offsetof(ncclCollConfig_t, launchCompletionEvent) == 64);
static_assert(sizeof(ncclCommProperties_t) == 152 && offsetof(ncclCommProperties_t, commHash) == 56);
static_assert(offsetof(ncclCommProperties_t, hostRmaSupport) == 44 &&
              offsetof(ncclCommProperties_t, cftSupport) == 144);
static_assert(sizeof(ncclEncryptionConfig_t) == 32 && sizeof(ncclConfigExt_t) == 24);
static_assert(NCCL_VERSION(2, 28, 9) == 22809 && NCCL_VERSION(2, 8, 4) == 2804);

constexpr const char* kFunctions = R"(
  GetVersion GetUniqueId GetErrorString GetLastError ResetDebugInit MemAlloc MemFree
  CommInitRank CommInitRankConfig CommInitRankScalable CommInitAll CommSplit CommShrink
  CommFinalize CommDestroy CommAbort CommRevoke CommCount CommCuDevice CommUserRank CommGetAsyncError
  CommRegister CommDeregister CommWindowRegister CommWindowDeregister RedOpCreatePreMulSum RedOpDestroy
  GroupStart GroupEnd GroupSimulateEnd
  AllReduce Reduce Broadcast Bcast AllGather ReduceScatter AlltoAll Gather Scatter Send Recv
  DevCommCreate DevCommDestroy TeamWorld TeamLsa TeamRail TeamRankToWorld TeamRankToLsa LLA2ACalcSlots
  LsaBarrierCreateRequirement GinBarrierCreateRequirement LLA2ACreateRequirement
  CommGetUniqueId CommGrow CommSuspend CommResume CommMemStats CommQueryProperties WinGetUserPtr SetEncryption
  AllReduceConfig ReduceConfig BroadcastConfig AllGatherConfig ReduceScatterConfig AlltoAllConfig GatherConfig
  ScatterConfig PutSignal Signal WaitSignal
  ParamBind ParamGetI8 ParamGetI16 ParamGetI32 ParamGetI64 ParamGetU8 ParamGetU16 ParamGetU32 ParamGetU64 ParamGetStr
  ParamGet ParamGetParameter ParamGetAllParameterKeys ParamDumpAll
  GetPeerDevicePointer GetLsaDevicePointer GetLsaMultimemDevicePointer GetMultimemDevicePointer
  GetPeerDeviceLeInfo GetMultimemDeviceLeInfo GetCftDeviceLeInfo TeamCft TeamCftMultimem
  GinOutboxCreateRequirement GinInboxA2ACreateRequirement)";

TEST(Abi, ExportsEveryFunctionAndItsProfilingTwinAtOneAddress) {
  const std::unique_ptr<void, int (*)(void*)> library(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), dlclose);
  ASSERT_TRUE(library);
  std::istringstream names(kFunctions);
  int count = 0;
  for (std::string name; names >> name; ++count) {
    void* address = dlsym(library.get(), ("nccl" + name).c_str());
    EXPECT_NE(address, nullptr) << name;
    EXPECT_EQ(dlsym(library.get(), ("pnccl" + name).c_str()), address) << name;
  }
  EXPECT_EQ(count, 96);
}

TEST(Abi, GivesNcclsVersionAndTuttisOwn) {
  int version = 0;
  EXPECT_EQ(ncclGetVersion(&version), ncclSuccess);
  EXPECT_EQ(version, 23203);
  EXPECT_EQ(ncclGetVersion(nullptr), ncclInvalidArgument);
  expectLine(tuttiGetVersion(), R"(^[0-9]+\.[0-9]+\.[0-9]+$)");
}

TEST(Abi, ErrorStringsBeginAsNcclsDo) {
  int code = 0;
  for (const std::string start :
       {"no error", "unhandled cuda error", "unhandled system error", "internal error", "invalid argument",
        "invalid usage", "remote process exited", "NCCL operation in progress", "timeout", "unknown result code"}) {
    expectLine(ncclGetErrorString(static_cast<ncclResult_t>(code++)), "^" + start);
  }
}

// What lies beyond the 80 bytes of NCCL 2.28's config is not the library's to read.
TEST(Abi, ReadsAnOlderConfigOnlyAsFarAsItGoes) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.graphUsageMode = 77;
  ncclComm_t comm = nullptr;
  expectError(ncclInvalidArgument, "graphUsageMode is 77",
              [&] { return ncclCommInitRankConfig(&comm, 1, makeUniqueId(), 0, &config); });
  config.size = 80;
  config.version = 22809;
  Team(2, config).runEach({Call{}});
}

TEST(Encryption, RefusesAKey) {
  ncclEncryptionConfig_t config = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  EXPECT_EQ(ncclSetEncryption(&config), ncclSuccess);
  config.mode = NCCL_ENCRYPTION_MODE_PSK;
  config.psk = "a key that is long enough for anybody";
  expectError(ncclInvalidUsage, "not supported", [&] { return ncclSetEncryption(&config); });
}

TEST(DeviceApi, PropertiesIdentifyTheRankAndPromiseNothing) {
  Team team(2);
  std::array<ncclCommProperties_t, 2> of{};
  for (const Rank& rank : team) {
    of[rank.index] = NCCL_COMM_PROPERTIES_INITIALIZER;
    of[rank.index].deviceApiSupport = of[rank.index].hostRmaSupport = true;
    REQUIRE(ncclCommQueryProperties(rank.comm, &of[rank.index]));
  }
  EXPECT_EQ((std::array{of[1].rank, of[1].nRanks}), (std::array{1, 2}));
  EXPECT_EQ(of[0].commHash, of[1].commHash);
  EXPECT_FALSE(of[1].deviceApiSupport || of[1].multimemSupport || of[1].hostRmaSupport);

  ncclCommProperties_t older = NCCL_COMM_PROPERTIES_INITIALIZER;
  older.version = 22907;
  older.commHash = 5;
  REQUIRE(ncclCommQueryProperties(team[0].comm, &older));
  EXPECT_EQ(older.commHash, 5U);
  older.magic = 0;
  expectError(ncclInvalidUsage, "magic", [&] { return ncclCommQueryProperties(team[0].comm, &older); });
}

TEST(DeviceApi, AWindowGivesItsOwnAddressAndRefusesOneSidedCalls) {
  Team team(1);
  ncclComm_t comm = team[0].comm;
  const Buffer buffer(*team[0].workspace, Bytes(4096));
  ncclWindow_t window = nullptr;
  REQUIRE(ncclCommWindowRegister(comm, buffer.data(), buffer.size(), &window, NCCL_WIN_COLL_SYMMETRIC));
  void* address = nullptr;
  REQUIRE(ncclWinGetUserPtr(comm, window, &address));
  EXPECT_EQ(address, buffer.data());
  REQUIRE(ncclGetPeerDevicePointer(window, 16, 0, &address));
  EXPECT_EQ(address, buffer.data() + 16);
  REQUIRE(ncclGetLsaMultimemDevicePointer(window, 0, &address));
  EXPECT_EQ(address, nullptr);
  expectError(ncclInvalidArgument, "peer", [&] { return ncclGetPeerDevicePointer(window, 0, 1, &address); });

  ncclWaitSignalDesc_t signal{1, 0, 0, 0};
  const auto expectUnsupported = [](const auto& call) { expectError(ncclInvalidArgument, "support", call); };
  expectUnsupported([&] { return ncclPutSignal(buffer.data(), 1, ncclInt8, 0, window, 0, 0, 0, 0, comm, nullptr); });
  expectUnsupported([&] { return ncclSignal(0, 0, 0, 0, comm, nullptr); });
  expectUnsupported([&] { return ncclWaitSignal(1, &signal, comm, nullptr); });
  REQUIRE(ncclCommWindowDeregister(comm, window));
  EXPECT_EQ(ncclWinGetUserPtr(comm, window, &address), ncclInvalidArgument);
}

TEST(DeviceApi, SaysThatItIsUnsupported) {
  Team team(1);
  ncclComm_t comm = team[0].comm;
  const ncclTeam_t world = ncclTeamWorld(comm);
  std::array<uint64_t, 64> in{};
  std::array<uint64_t, 64> out{};
  const auto expectUnsupported = [](const auto& call) { expectError(ncclInvalidUsage, "support", call); };
  expectUnsupported([&] { return ncclDevCommCreate(comm, &in, &out); });
  expectUnsupported([&] { return ncclDevCommDestroy(comm, &out); });
  expectUnsupported([&] { return ncclLsaBarrierCreateRequirement(world, 1, &in, &out); });
  expectUnsupported([&] { return ncclGinBarrierCreateRequirement(comm, world, 1, &in, &out); });
  expectUnsupported([&] { return ncclLLA2ACreateRequirement(1, 1, &in, &out); });
  team.runEach({Call{}});
}

TEST(DeviceApi, DescribesTeamsInWhichEachRankReachesOnlyItself) {
  Team team(3);
  ncclComm_t comm = team[1].comm;
  const auto fields = [](ncclTeam_t of) { return std::array{of.nRanks, of.rank, of.stride}; };
  EXPECT_EQ(fields(ncclTeamWorld(comm)), (std::array{3, 1, 1}));
  EXPECT_EQ(fields(ncclTeamLsa(comm)), (std::array{1, 0, 1}));
  EXPECT_EQ(fields(ncclTeamRail(comm)), (std::array{3, 1, 1}));
  EXPECT_EQ(ncclTeamRankToWorld(comm, ncclTeamWorld(comm), 2), 2);
  EXPECT_EQ(ncclTeamRankToWorld(comm, ncclTeamLsa(comm), 0), 1);
  EXPECT_EQ(ncclTeamRankToLsa(comm, ncclTeamWorld(comm), 1), 0);
  EXPECT_GT(ncclLLA2ACalcSlots(16, 8), 0);
}

}  // namespace
}  // namespace test
