// A job of four ranks on the CUDA double, or one process of it. It goes through all that a job does with GPUs: init,
// calls of every kind, graphs, registered buffers, a split, an abort, a suspension and the end. The double judges it
// on the way.
//
//   double_job one-thread | threads | RANK
#include <cuda.h>
#include <fmt/format.h>
#include <nccl.h>

#include <barrier>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <thread>
#include <vector>

#include "double/double.h"

namespace {

constexpr int kRanks = 4;
constexpr size_t kPieceBytes = size_t{2} << 20;
constexpr size_t kBufferBytes = 32 * kPieceBytes;

void expect(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "Expected {}. {}\n", what, ncclGetLastError(nullptr));
  std::_Exit(1);
}

void check(ncclResult_t result) { expect(result == ncclSuccess, "a call to succeed"); }

void await(std::string_view what, const std::function<bool()>& condition) {
  for (int tries = 0; !condition(); ++tries) {
    expect(tries < 10'000, what);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

std::string textOf(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// How often this process's log has the words.
size_t mentions(const std::string& words) {
  const std::string log = textOf(std::getenv("NCCL_DEBUG_FILE"));
  size_t count = 0;
  for (size_t at = log.find(words); at != std::string::npos; at = log.find(words, at + 1)) ++count;
  return count;
}

bool hasVmm() {
  int has = 0;
  cuDeviceGetAttribute(&has, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0);
  return has != 0;
}

struct Allocator {
  const char* name;
  void* (*allocate)(int device);
  void (*free)(void* buffer);
};

// Like an expandable segment of PyTorch: one range of addresses, with many pieces.
void* allocatePieces(int device) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  CUdeviceptr first = 0;
  cuMemAddressReserve(&first, kBufferBytes, 0, 0, 0);
  for (size_t offset = 0; offset < kBufferBytes; offset += kPieceBytes) {
    CUmemGenericAllocationHandle piece = 0;
    cuMemCreate(&piece, kPieceBytes, &properties, 0);
    cuMemMap(first + offset, kPieceBytes, 0, piece, 0);
    cuMemRelease(piece);
  }
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  cuMemSetAccess(first, kBufferBytes, &access, 1);
  return reinterpret_cast<void*>(first);
}

void freePieces(void* buffer) {
  const auto first = reinterpret_cast<CUdeviceptr>(buffer);
  for (size_t offset = 0; offset < kBufferBytes; offset += kPieceBytes) cuMemUnmap(first + offset, kPieceBytes);
  cuMemAddressFree(first, kBufferBytes);
}

template <auto allocate>
void* allocateWith(int /*device*/) {
  void* buffer = nullptr;
  allocate(&buffer, kBufferBytes);
  return buffer;
}

cudaError_t allocateLegacy(void** buffer, size_t bytes) { return cudaMalloc(buffer, bytes); }

const Allocator kLegacy{"cudaMalloc", allocateWith<allocateLegacy>, [](void* buffer) { cudaFree(buffer); }};
const Allocator kLibrary{"ncclMemAlloc", allocateWith<ncclMemAlloc>, [](void* buffer) { check(ncclMemFree(buffer)); }};
const Allocator kPieces{"pieces", allocatePieces, freePieces};

struct Rank {
  int number;
  int device;
  cudaStream_t stream = nullptr;
  ncclComm_t comm = nullptr;
  ncclComm_t child = nullptr;
  void* buffer = nullptr;
  void* registration = nullptr;

  void allReduce(ncclComm_t on, size_t bytes) const {
    check(ncclAllReduce(buffer, buffer, bytes / 4, ncclFloat, ncclSum, on, stream));
  }
};

// One thread, and the ranks that it drives.
class Driver {
 public:
  Driver(std::vector<Rank> ranks, std::barrier<>& threads, bool isFirst, bool isOwnProcess)
      : ranks_(std::move(ranks)), threads_(threads), isFirst_(isFirst), isOwnProcess_(isOwnProcess) {}

  void run(const ncclUniqueId& id) {
    // The first buffers are freed with no regard to whether peers have unmapped them.
    once([] { setenv("NCCL_GRAPH_REGISTER", "0", 1); });
    each([](Rank& rank) {
      cudaStreamCreateWithPriority(&rank.stream, 0, 0);
      rank.buffer = kLegacy.allocate(rank.device);
    });
    grouped([&](Rank& rank) { check(ncclCommInitRank(&rank.comm, kRanks, id, rank.number)); });
    split();
    capture();
    callWhileKernelsWait();
    suspendAndResume();
    each([](Rank& rank) { cuda_double::checkOfferedBuffers(rank.number); });
    meetAllRanks();
    each([](Rank& rank) { kLegacy.free(rank.buffer); });

    once([] {
      unsetenv("NCCL_GRAPH_REGISTER");
      setenv("NCCL_ALGO", "TwoShot", 1);
      setenv("NCCL_PROTO", "Simple", 1);
    });
    split();
    for (const Allocator& allocator : {kLegacy, kLibrary, kPieces}) {
      if (allocator.free == freePieces && !hasVmm()) continue;
      useRegistered(allocator);
      useInGraph(allocator);
    }
    for (ncclComm_t Rank::*which : {&Rank::child, &Rank::comm}) onNewThread(ncclCommDestroy, which);
  }

 private:
  void each(const std::function<void(Rank&)>& body) {
    for (Rank& rank : ranks_) {
      cuda_double::useDevice(rank.device);
      body(rank);
    }
  }

  void grouped(const std::function<void(Rank&)>& body) {
    check(ncclGroupStart());
    each(body);
    check(ncclGroupEnd());
  }

  // Once for the process, while its other threads stand still.
  void once(const std::function<void()>& body) {
    threads_.arrive_and_wait();
    if (isFirst_) body();
    threads_.arrive_and_wait();
  }

  // No kernel runs, so a collective would wait for nobody. A split does.
  void meetAllRanks() {
    ncclComm_t none = nullptr;
    grouped([&](Rank& rank) { check(ncclCommSplit(rank.comm, NCCL_SPLIT_NOCOLOR, 0, &none, nullptr)); });
  }

  void split() {
    grouped([](Rank& rank) { check(ncclCommSplit(rank.comm, 0, 0, &rank.child, nullptr)); });
    meetAllRanks();
  }

  // Like a watchdog's, the thread never chooses a device.
  void onNewThread(ncclResult_t (*end)(ncclComm_t), ncclComm_t Rank::*which) {
    for (const Rank& rank : ranks_) std::jthread([&] { check(end(rank.*which)); });
  }

  // The first calls are captured, so their links are made during the capture.
  void capture() {
    each([](Rank& rank) { cuda_double::beginCapture(rank.stream); });
    for (const size_t bytes : {size_t{64}, kBufferBytes})
      grouped([&](Rank& rank) { rank.allReduce(rank.child, bytes); });
    each([](Rank& rank) { fmt::print("event-nodes {}\n", cuda_double::endCapture(rank.stream)); });
  }

  // New links are made, and another communicator ends, while kernels are waiting for peers.
  void callWhileKernelsWait() {
    once([] { cuda_double::holdKernels(true); });
    for (size_t bytes = 64; bytes <= kBufferBytes; bytes *= 4)
      grouped([&](Rank& rank) { rank.allReduce(rank.comm, bytes); });
    for (const size_t count : {16, 1 << 20}) {
      grouped([&](Rank& rank) {
        char* const output = static_cast<char*>(rank.buffer) + kBufferBytes / 2;
        check(ncclAllGather(rank.buffer, output, count, ncclInt8, rank.comm, rank.stream));
        check(ncclAlltoAll(rank.buffer, output, count, ncclInt8, rank.comm, rank.stream));
        check(ncclSend(rank.buffer, count, ncclInt8, (rank.number + 1) % kRanks, rank.comm, rank.stream));
        check(ncclRecv(output, count, ncclInt8, (rank.number + kRanks - 1) % kRanks, rank.comm, rank.stream));
      });
    }
    // More calls than a kernel's arguments hold.
    grouped([](Rank& rank) {
      for (size_t call = 1; call <= 100; ++call) rank.allReduce(rank.comm, 4 * call * call * call);
    });
    meetAllRanks();
    onNewThread(ncclCommAbort, &Rank::child);
    once([] { cuda_double::holdKernels(false); });
  }

  // The calls that follow use links from before the suspension, and the double checks every address of theirs.
  void suspendAndResume() {
    grouped([](Rank& rank) { check(ncclCommSuspend(rank.comm, NCCL_SUSPEND_MEM)); });
    each([](Rank& rank) {
      uint64_t released = 0;
      uint64_t total = 0;
      check(ncclCommMemStats(rank.comm, ncclStatGpuMemSuspend, &released));
      check(ncclCommMemStats(rank.comm, ncclStatGpuMemTotal, &total));
      fmt::print("released {} {}\n", released, total);
    });
    grouped([](Rank& rank) { check(ncclCommResume(rank.comm)); });
    for (size_t bytes = 64; bytes <= kBufferBytes; bytes *= 16)
      grouped([&](Rank& rank) { rank.allReduce(rank.comm, bytes); });
    meetAllRanks();
  }

  // Prints `fact` for each rank that can address all its peers' buffers in a call.
  void callOnSharedBuffers(std::string_view fact, const Allocator& allocator) {
    grouped([](Rank& rank) { rank.allReduce(rank.child, kBufferBytes); });
    meetAllRanks();
    each([&](Rank& rank) {
      if (cuda_double::checkOfferedBuffers(rank.number) == 2 * (kRanks - 1))
        fmt::print("{} {} {}\n", fact, rank.number, allocator.name);
    });
    meetAllRanks();
  }

  // The log names a buffer once its peers have mapped it, or when they cannot.
  void awaitRegistrations() {
    each([](Rank& rank) {
      await("word of a registration", [&] { return mentions(fmt::format("at {}", rank.buffer)) > 0; });
    });
  }

  void useInGraph(const Allocator& allocator) {
    if (mentions("Zero copy is turned off") > 0 || mentions("need no registration") > 0) return;
    each([&](Rank& rank) { rank.buffer = allocator.allocate(rank.device); });
    // The peers are busy when the graph ends, and so have to unmap later.
    once([] { cuda_double::holdKernels(true); });
    grouped([](Rank& rank) { rank.allReduce(rank.comm, 64); });
    each([](Rank& rank) { cuda_double::beginCapture(rank.stream); });
    callOnSharedBuffers("at-once", allocator);
    awaitRegistrations();
    callOnSharedBuffers("zero-copy-in-graph", allocator);
    const bool isMappedByProcesses =
        isOwnProcess_ && mentions(fmt::format("address the {} bytes at {}", kBufferBytes, ranks_[0].buffer)) > 0;
    const size_t unmappings = mentions("has unmapped");
    meetAllRanks();
    each([](Rank& rank) { cuda_double::endCapture(rank.stream); });
    meetAllRanks();
    once([] { cuda_double::holdKernels(false); });
    if (isMappedByProcesses)
      await("the peers' buffers to be unmapped", [&] { return mentions("has unmapped") >= unmappings + kRanks - 1; });
    meetAllRanks();
    each([&](Rank& rank) { allocator.free(rank.buffer); });
  }

  void useRegistered(const Allocator& allocator) {
    each([&](Rank& rank) {
      rank.buffer = allocator.allocate(rank.device);
      check(ncclCommRegister(rank.child, rank.buffer, kBufferBytes, &rank.registration));
    });
    awaitRegistrations();
    callOnSharedBuffers("zero-copy", allocator);
    each([&](Rank& rank) {
      check(ncclCommDeregister(rank.child, rank.registration));
      allocator.free(rank.buffer);
    });
    meetAllRanks();
  }

  std::vector<Rank> ranks_;
  std::barrier<>& threads_;
  bool isFirst_;
  bool isOwnProcess_;  // No other rank is in its process.
};

ncclUniqueId shareId(bool makesIt) {
  const std::string path = std::string(std::getenv("DOUBLE_FOLDER")) + "/id";
  ncclUniqueId id{};
  if (makesIt) {
    check(ncclGetUniqueId(&id));
    std::ofstream(path).write(id.internal, sizeof id);
  }
  await("the id", [&] { return textOf(path).copy(id.internal, sizeof id) == sizeof id; });
  return id;
}

}  // namespace

int main(int argc, char** argv) {
  expect(argc == 2, "one argument");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string mode = argv[1];
  int devices = 0;
  cudaGetDeviceCount(&devices);
  std::vector<std::vector<Rank>> ranksOfThread(mode == "threads" ? kRanks : 1);
  for (int rank = 0; rank < kRanks; ++rank) {
    if (mode.size() > 1 || mode == std::to_string(rank))
      ranksOfThread[rank % ranksOfThread.size()].push_back({rank, rank % devices});
  }
  const ncclUniqueId id = shareId(ranksOfThread[0][0].number == 0);
  std::barrier meeting(std::ssize(ranksOfThread));
  {
    std::vector<std::jthread> threads;
    threads.reserve(ranksOfThread.size());
    for (const std::vector<Rank>& ranks : ranksOfThread)
      threads.emplace_back(
          [&, isFirst = threads.empty()] { Driver(ranks, meeting, isFirst, mode.size() == 1).run(id); });
  }
  fmt::print("live-memory {}\n", cuda_double::countLiveMemory());
}
