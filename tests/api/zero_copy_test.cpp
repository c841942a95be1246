// When ranks work in each other's buffers, and when they do not. The log says so for each call.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <thread>

#include "support/check.h"
#include "support/environment.h"
#include "support/ipc_workspace.h"
#include "support/process_team.h"
#include "support/team.h"
#include "support/watchdog.h"
#if TUTTI_WITH_CUDA
#include "support/gpu_memory.h"
#endif

namespace test {
namespace {

// Each is one call that can be zero copy.
Calls directCalls(int ranks, size_t count) {
  Calls calls;
  for (const Kind kind :
       {Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter, Kind::Broadcast, Kind::AllGather, Kind::AlltoAll}) {
    for (const bool odd : {false, true}) {
      calls.push_back({.kind = kind,
                       .count = count / (hasBlocks(kind) ? ranks : 1),
                       .type = odd ? ncclInt32 : ncclBfloat16,
                       .op = ncclAvg,
                       .root = odd ? ranks - 1 : 0,
                       .inPlace = odd,
                       .unaligned = odd,
                       .nullIfUnused = !odd});
    }
  }
  return calls;
}

class ZeroCopy : public testing::Test {
 protected:
  // Summed over this process's ranks. Only the host can tell whether an offer was taken up: a kernel writes no log.
  void expectCounts(size_t offered, size_t taken) const {
    EXPECT_EQ(countLines(log_.text(), "offers its peers the buffers"), offered) << log_.text();
    EXPECT_EQ(countLines(log_.text(), "ran a call with zero copy"), onGpu() ? 0 : taken) << log_.text();
  }

  void awaitLines(const std::string& pattern, int count = 1) const {
    const auto deadline = std::chrono::steady_clock::now() + patience() / 2;
    while (countLines(log_.text(), pattern) < count) {
      if (std::chrono::steady_clock::now() > deadline) fail(concat("No line matches ", pattern, " in:\n", log_.text()));
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  void* registerAndAwait(const Rank& rank, void* buffer, size_t bytes) {
    void* handle = nullptr;
    REQUIRE(ncclCommRegister(rank.comm, buffer, bytes, &handle));
    awaitLines("Every rank can address", ++exports_);
    return handle;
  }

  // Once each rank has awaited its registration, this shows that each has mapped all the others' buffers.
  static void barrier(const ProcessTeam& team) { runEach(team.rank(), {Call{}}); }

  // Processes that share a GPU take turns on it, so there they are fewer.
  static int processes() { return onGpu() ? 2 : 3; }

 private:
  Variable algorithm_{"NCCL_ALGO", "TwoShot"};
  Variable protocol_{"NCCL_PROTO", "Simple"};
  Log log_{"INFO", "REG"};
  int exports_ = 0;
};

using ZeroCopyBetweenProcesses = ZeroCopy;

TEST_F(ZeroCopy, NeedsNoRegistrationInOneProcess) {
  Calls calls = directCalls(3, 5);
  for (const Call& call : directCalls(3, 900'001)) calls.push_back(call);
  Team(3).runEach(calls);
  expectCounts(3 * calls.size(), 3 * calls.size());
}

TEST_F(ZeroCopy, CanBeForbidden) {
  const Variable forbidden("NCCL_P2P_DIRECT_DISABLE", "1");
  Team(3).runEach(directCalls(3, 50'001));
  expectCounts(0, 0);
}

// The host writes outputs of this size past the cache.
TEST_F(ZeroCopy, AgreesWithTheSlotsOnOutputsLargerThanTheCache) {
  for (const char* forbidden : {"0", "1"}) {
    const Variable setting("NCCL_P2P_DIRECT_DISABLE", forbidden);
    Team(2).runEach({{.count = 4'200'003, .unaligned = true}});
  }
  expectCounts(2, 2);
}

TEST_F(ZeroCopyBetweenProcesses, LastsWhileAllOfThemHaveRegisteredTheirBuffers) {
  const Calls calls = directCalls(processes(), 200'003);
  const Calls one = {{.count = 9001}};
  {
    const ProcessTeam team(processes());
    IpcWorkspace workspace(team.rank());
    const Rank& rank = workspace.rank();
    const auto enrol = [&] { return registerAndAwait(rank, workspace.arena(), IpcWorkspace::kUsable); };
    runEach(rank, one);
    void* handle = rank.index == 0 ? enrol() : nullptr;
    runEach(rank, one);
    if (rank.index != 0) handle = enrol();
    barrier(team);
    runEach(rank, calls);
    runEach(team.rank(), one);  // Other buffers.

    REQUIRE(ncclCommDeregister(rank.comm, handle));
    awaitLines("has unmapped a buffer", rank.size - 1);
    runEach(rank, one);
    handle = enrol();
    barrier(team);
    runEach(rank, one);
    REQUIRE(ncclCommDeregister(rank.comm, handle));
  }
  // Between processes a Reduce is staged.
  const size_t eligible = calls.size() - std::ranges::count(calls, Kind::Reduce, &Call::kind);
  expectCounts(eligible + (isChildProcess() ? 1 : 2), eligible + 1);
}

TEST_F(ZeroCopyBetweenProcesses, TakesUpABufferThatIsRegisteredWhileAPeerAlreadyWaits) {
  if (std::getenv("TUTTI_TEST_MEMCHECK")) GTEST_SKIP() << "memcheck denies a kernel what is mapped after its launch";
  {
    const ProcessTeam team(2);
    IpcWorkspace workspace(team.rank());
    const Rank& rank = workspace.rank();
    barrier(team);
    if (rank.index == 1) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    void* const handle = registerAndAwait(rank, workspace.arena(), IpcWorkspace::kUsable);
    runEach(rank, {{.count = 9001}});
    REQUIRE(ncclCommDeregister(rank.comm, handle));
  }
  expectCounts(1, 1);
}

TEST_F(ZeroCopyBetweenProcesses, CoversAWindowButNothingPastItsEnd) {
  {
    const ProcessTeam team(2);
    IpcWorkspace workspace(team.rank());
    const Rank& rank = workspace.rank();
    ncclWindow_t window = nullptr;
    REQUIRE(group([&] {
      REQUIRE(ncclCommWindowRegister(rank.comm, workspace.arena(), 60'000, &window, NCCL_WIN_COLL_SYMMETRIC));
    }));
    awaitLines("Every rank can address");
    barrier(team);
    runEach(rank, {{.count = 5000}, {.count = 9000}});
    REQUIRE(ncclCommWindowDeregister(rank.comm, window));
  }
  expectCounts(1, 1);
}

TEST_F(ZeroCopyBetweenProcesses, ExportsAnAllocationUntilItsLastRegistrationEnds) {
  {
    const ProcessTeam team(2);
    IpcWorkspace workspace(team.rank());
    const Rank& rank = workspace.rank();
    void* const whole = registerAndAwait(rank, workspace.arena(), IpcWorkspace::kUsable);
    void* part = nullptr;
    REQUIRE(ncclCommRegister(rank.comm, workspace.arena(), 60'000, &part));
    REQUIRE(ncclCommDeregister(rank.comm, whole));
    barrier(team);
    runEach(rank, {{.count = 5000}, {.count = 9000}});
    REQUIRE(ncclCommDeregister(rank.comm, part));
  }
  expectCounts(1, 1);
}

TEST_F(ZeroCopyBetweenProcesses, LeavesMemoryThatCannotBeExportedStagedAndSaysSo) {
  {
    const ProcessTeam team(2);
    const Rank& rank = team.rank();
    Operation operation(rank, {.count = 9001, .inPlace = true});
    Bytes plain(1000);
    void* handle = nullptr;
    REQUIRE(ncclCommRegister(rank.comm, onGpu() ? plain.data() : operation.sendBuffer().data(),
                             onGpu() ? plain.size() : operation.sendBuffer().size(), &handle));
    awaitLines("will go through the links' slots. It is not .*ncclMemAlloc");
    REQUIRE(operation.issue());
    operation.check();
    REQUIRE(ncclCommDeregister(rank.comm, handle));
  }
  expectCounts(0, 0);
}

#if TUTTI_WITH_CUDA
TEST_F(ZeroCopyBetweenProcesses, ServesBuffersOfCudaMallocAndUnmapsThemBeforeTheyAreFreed) {
  SKIP_WITHOUT_GPU();
  if (childrenAreInNamespaces()) GTEST_SKIP() << "legacy IPC needs one PID namespace";
  {
    const ProcessTeam team(2);
    for (int round = 1; round <= 2; ++round) {
      const IpcWorkspace workspace(team.rank(), allocateWithCudaMalloc(IpcWorkspace::kBytes));
      void* const handle = registerAndAwait(team.rank(), workspace.arena(), IpcWorkspace::kUsable);
      barrier(team);
      runEach(workspace.rank(), {{.count = 200'003}});
      REQUIRE(ncclCommDeregister(team.rank().comm, handle));
      awaitLines("has unmapped a buffer", round);
    }
  }
  expectCounts(2, 2);
}

TEST_F(ZeroCopyBetweenProcesses, ServesBuffersThatSpanAndSharePiecesOfAnExpandableSegment) {
  SKIP_WITHOUT_GPU();
  {
    const ProcessTeam team(2);
    const IpcWorkspace workspace(team.rank(),
                                 allocateInPieces(IpcWorkspace::kBytes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    // The output starts in the second piece, where it lies in the longer registration and after the shorter.
    void* const longer = registerAndAwait(team.rank(), workspace.arena(), 3 * kPieceBytes);
    void* const shorter = registerAndAwait(team.rank(), workspace.arena() + kPieceBytes, 1000);
    barrier(team);
    runEach(workspace.rank(), {{.count = 700'003}});
    for (void* handle : {longer, shorter}) REQUIRE(ncclCommDeregister(team.rank().comm, handle));
  }
  expectCounts(1, 1);
}

TEST_F(ZeroCopyBetweenProcesses, LeavesPoolsAndPiecesWithoutADescriptorStaged) {
  SKIP_WITHOUT_GPU();
  {
    const ProcessTeam team(2);
    for (const bool isPool : {true, false}) {
      const IpcWorkspace workspace(team.rank(), isPool
                                                    ? allocateFromPool(IpcWorkspace::kBytes)
                                                    : allocateInPieces(IpcWorkspace::kBytes, CU_MEM_HANDLE_TYPE_NONE));
      void* handle = nullptr;
      REQUIRE(ncclCommRegister(team.rank().comm, workspace.arena(), IpcWorkspace::kUsable, &handle));
      awaitLines(isPool ? "slots. It is not from cudaMalloc" : "slots. It was created without");
      runEach(workspace.rank(), {{.count = 200'003}});
      REQUIRE(ncclCommDeregister(team.rank().comm, handle));
    }
  }
  expectCounts(0, 0);
}
#endif

TEST_F(ZeroCopy, KeepsALatePeerOutOfTheBuffersOfARankThatAborted) {
  Team team(2);
  team.runEach({{}});
  std::deque<Operation> operations;
  for (const Rank& rank : team) operations.emplace_back(rank, Call{.count = 9001});
  for (Rank& rank : team) {
    std::jthread caller([&] { EXPECT_TRUE(operations[rank.index].issue() != ncclSuccess || onGpu()); });
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    REQUIRE(ncclCommAbort(rank.comm));
    caller.join();
    rank.comm = nullptr;
  }
  operations[0].checkUntouched();
}

// Rank 0 is aborted amid its calls, and at once has other uses for its buffers.
TEST_F(ZeroCopy, NeverTouchesTheBuffersOfAThreadWhoseAbortHasReturned) {
  if (std::getenv("TUTTI_TEST_MEMCHECK")) GTEST_SKIP() << "under memcheck an abort hangs while peers' kernels wait";
  for (int trial = 0; trial < 8; ++trial) {
    Team team(3);
    const Call call{.count = 1'000'003, .type = ncclInt32, .inPlace = true};
    team.runEach({call});
    std::deque<Operation> operations;
    for (const Rank& rank : team) operations.emplace_back(rank, call);
    std::vector<std::jthread> callers;
    for (const Rank& rank : team) {
      callers.emplace_back([&] {
        rank.workspace->makeCurrent();
        for (int calls = 0; calls < 500 && operations[rank.index].issue() == ncclSuccess;) ++calls;
      });
    }
    std::this_thread::sleep_for(std::chrono::microseconds(1000 + 730 * trial));
    REQUIRE(ncclCommAbort(team[0].comm));
    callers[0].join();
    team[0].workspace->wait(team[0].stream());
    operations[0].restage(1);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    for (Rank& rank : team) REQUIRE(rank.index == 0 ? ncclSuccess : ncclCommAbort(rank.comm));
    callers.clear();
    for (Rank& rank : team) {
      rank.comm = nullptr;
      rank.workspace->wait(rank.stream());
    }
    operations[0].checkUntouched();
  }
}

TEST_F(ZeroCopyBetweenProcesses, MapsAnAllocationOnceHoweverManyCommunicatorsRegisterIt) {
  if (onGpu()) GTEST_SKIP() << "needs the host back end";
  const auto mappings = [] { return countLines(readFile("/proc/self/maps"), "memfd"); };
  const ProcessTeam team(2);
  const IpcWorkspace workspace(team.rank());
  std::vector<Rank> children(8);
  for (Rank& child : children) child = team.linkedChild();
  barrier(team);
  const int before = mappings();
  barrier(team);
  for (const Rank& child : children) registerAndAwait(child, workspace.arena(), IpcWorkspace::kUsable);
  barrier(team);
  EXPECT_EQ(mappings(), before + 1);
  barrier(team);
  for (const Rank& child : children) REQUIRE(ncclCommDestroy(child.comm));
}

size_t openDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), std::filesystem::directory_iterator());
}

TEST(HostMemory, TakesOneDescriptorForManyAllocationsAndGivesItBack) {
  if (onGpu()) GTEST_SKIP() << "needs the host back end";
  const size_t before = openDescriptors();
  std::vector<void*> buffers(2000);
  for (void*& buffer : buffers) {
    REQUIRE(ncclMemAlloc(&buffer, 5000));
    std::memcpy(buffer, static_cast<void*>(&buffer), sizeof buffer);
  }
  EXPECT_LE(openDescriptors(), before + 1);
  for (void* buffer : buffers) {
    EXPECT_EQ(*static_cast<void**>(buffer), buffer);
    REQUIRE(ncclMemFree(buffer));
  }
  EXPECT_LE(openDescriptors(), before);
}

TEST(HostMemory, IsNeitherFreedNorHandedOutAgainByAForkedChild) {
  if (onGpu()) GTEST_SKIP() << "needs the host back end";
  const auto filled = [](int byte) {
    void* buffer = nullptr;
    REQUIRE(ncclMemAlloc(&buffer, 100));
    return static_cast<uint8_t*>(byte == 0 ? buffer : std::memset(buffer, byte, 100));
  };
  uint8_t* const earlier = filled(1);
  const pid_t child = fork();
  if (child == 0) _exit(filled(2) != nullptr && ncclMemFree(earlier) == ncclSuccess ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  uint8_t* const later = filled(0);
  EXPECT_EQ(earlier[0], 1);
  EXPECT_EQ(later[0], 0);
  for (uint8_t* buffer : {earlier, later}) REQUIRE(ncclMemFree(buffer));
}

TEST(HostMemory, NeverShowsAForkedChildTheParentsLaterWrites) {
  if (onGpu()) GTEST_SKIP() << "needs the host back end";
  void* memory = nullptr;
  REQUIRE(ncclMemAlloc(&memory, 100));
  volatile auto& byte = *static_cast<uint8_t*>(memory) = 1;
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const pid_t child = fork();
  if (char go = 0; child == 0) _exit(read(ends[0], &go, 1) == 1 ? byte : 0);
  byte = 2;
  ASSERT_EQ(write(ends[1], "x", 1), 1);
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_FALSE(WIFEXITED(status) && WEXITSTATUS(status) == 2);
  for (const int end : ends) close(end);
  REQUIRE(ncclMemFree(memory));
}

TEST(HostMemory, ServesAChildThatWasForkedWhileAnotherThreadHeldTheLocks) {
  if (onGpu()) GTEST_SKIP() << "needs the host back end";
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "a sanitizer's own locks do not survive such a fork";
#endif
  const auto allocateAndFree = [] {
    void* memory = nullptr;
    return ncclMemAlloc(&memory, 100) == ncclSuccess && ncclMemFree(memory) == ncclSuccess;
  };
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) allocateAndFree();
  });
  for (int trial = 0; trial < 50; ++trial) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(allocateAndFree() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace test
