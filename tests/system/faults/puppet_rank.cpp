// A *puppet*: one rank that a test controls through puppets.py. It runs the command on each line of its input, and
// answers with a line that has a result code and some text. A wrong result, or a write outside a buffer, gives the code
// -1.
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <iostream>
#include <map>
#include <thread>

#include "support/check.h"
#include "support/ipc_workspace.h"
#include "support/team.h"
#if TUTTI_WITH_CUDA
#include "support/cuda_objects.h"
#endif

namespace test {
namespace {

using Words = std::istringstream;

struct Reply {
  int code = ncclSuccess;
  std::string text;
};

Reply replyTo(ncclResult_t result) { return {result, result == ncclSuccess ? "" : ncclGetLastError(nullptr)}; }

template <class T = int>
T next(Words& words) {
  T value{};
  if (!(words >> value)) fail("A word is missing in: " + words.str());
  return value;
}

// Each call is written as its kind, count, datatype, op, and root or peer.
Calls readCalls(Words& words) {
  Calls calls;
  for (int kind = 0; words >> kind;) {
    calls.push_back({static_cast<Kind>(kind), next<size_t>(words), static_cast<ncclDataType_t>(next(words)),
                     static_cast<ncclRedOp_t>(next(words)), next(words)});
  }
  return calls;
}

void nap(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

class Puppet {
 public:
  Reply obey(const std::string& line) {
    static const std::map<std::string, Reply (Puppet::*)(Words&)> kCommands = {{"id", &Puppet::makeId},
                                                                               {"init", &Puppet::init},
                                                                               {"use", &Puppet::use},
                                                                               {"call", &Puppet::call},
                                                                               {"loop", &Puppet::loop},
                                                                               {"graph", &Puppet::graph},
                                                                               {"state", &Puppet::state},
                                                                               {"abort", &Puppet::abort},
                                                                               {"abort-in", &Puppet::abortLater},
                                                                               {"join", &Puppet::joinAbort},
                                                                               {"destroy", &Puppet::destroy},
                                                                               {"shrink", &Puppet::shrink},
                                                                               {"split", &Puppet::split},
                                                                               {"set", &Puppet::set},
                                                                               {"reset", &Puppet::reset},
                                                                               {"fork", &Puppet::forkAndStay},
                                                                               {"limit", &Puppet::limitFiles},
                                                                               {"exit", &Puppet::exitAsItIs},
                                                                               {"backend", &Puppet::backend},
                                                                               {"allocate", &Puppet::allocate},
                                                                               {"register", &Puppet::registerBuffers},
                                                                               {"hammer", &Puppet::hammer},
                                                                               {"reuse", &Puppet::reuse},
                                                                               {"inspect", &Puppet::inspect},
                                                                               {"branch", &Puppet::branch},
                                                                               {"revoke-in", &Puppet::revokeLater},
                                                                               {"exclude", &Puppet::exclude}};
    Words words(line);
    try {
      return (this->*kCommands.at(next<std::string>(words)))(words);
    } catch (const std::exception& error) {
      return {-1, error.what()};
    }
  }

  Reply reset(Words& /*words*/) {
    for (auto& [number, each] : slots_) ncclCommAbort(each.rank.comm);
    for (auto& [number, each] : slots_) checkGuards(each);
    slots_.clear();
    registered_.reset();
    current_ = 0;
    return {};
  }

 private:
  // A communicator, and the operations that failed on it. On a GPU a kernel may use their buffers until the abort.
  struct Slot {
    Rank rank;
    std::deque<Operation> operations;
#if TUTTI_WITH_CUDA
    CudaOwner<cudaGraphExec_t, cudaGraphExecDestroy> graph;
#endif
  };

  Slot& slot() { return slots_[current_]; }
  ncclComm_t& comm() { return slot().rank.comm; }

  Reply backend(Words& /*words*/) { return {ncclSuccess, onGpu() ? "cuda" : "host"}; }

  Reply makeId(Words& /*words*/) {
    Reply reply;
    for (const char byte : makeUniqueId().internal) reply.text += concat(' ', int{byte});
    return reply;
  }

  Reply init(Words& words) {
    Rank& rank = slot().rank;
    rank.size = next(words);
    rank.index = next(words);
    rank.workspace = &Workspace::of(current_ % kMaxRanks);
    rank.workspace->makeCurrent();
    ncclUniqueId id;
    for (char& byte : id.internal) byte = static_cast<char>(next(words));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    return replyTo(ncclCommInitRankConfig(&rank.comm, rank.size, id, rank.index, &config));
  }

  // Selects the communicator that later commands apply to.
  Reply use(Words& words) {
    current_ = next(words);
    return {};
  }

  ncclResult_t issueAll() {
    ncclResult_t result = ncclGroupStart();
    for (Operation& operation : slot().operations) result = std::max(result, operation.issue());
    return std::max(result, ncclGroupEnd());
  }

  // Waits as an application does: for the stream, or for an error.
  ncclResult_t await(ncclResult_t result) {
#if TUTTI_WITH_CUDA
    if (!onGpu()) return result;
    const StreamMark end(slot().rank.workspace->device(), slot().rank.stream());
    for (bool isBusy = true; isBusy && result == ncclSuccess; std::this_thread::yield()) {
      isBusy = end.isPending();
      if (ncclCommGetAsyncError(comm(), &result) != ncclSuccess || aborting_ == comm()) return ncclInvalidUsage;
    }
#endif
    return result;
  }

  void stage(const Calls& calls) {
    slot().operations.clear();
    for (Call each : calls) {
      each.keepsCount = true;
      slot().operations.emplace_back(slot().rank, each);
    }
  }

  Reply finish(ncclResult_t issued) {
    if (const ncclResult_t result = await(issued); result != ncclSuccess) return replyTo(result);
    for (const Operation& operation : slot().operations) operation.check();
    return {};
  }

  Reply run(const Calls& calls) {
    ncclResult_t earlier = ncclSuccess;
    if (onGpu() && ncclCommGetAsyncError(comm(), &earlier) == ncclSuccess && earlier != ncclSuccess)
      return replyTo(earlier);
    stage(calls);
    return finish(issueAll());
  }

  Reply call(Words& words) { return run(readCalls(words)); }

  // Runs calls of every kind and of many sizes, the same on all ranks, until one fails.
  Reply loop(Words& words) {
    const auto seed = next<uint64_t>(words);
    const auto rounds = next<uint64_t>(words);
    for (uint64_t round = 0; round < rounds; ++round) {
      const uint64_t choice = hash({seed, round});
      const size_t bytes = size_t{16} << choice % 15;
      const Calls collectives = oneOfEach(slot().rank.size, bytes);
      const size_t which = (choice >> 8) % (collectives.size() + 1);
      Calls calls = which < collectives.size() ? Calls{collectives[which]} : ringShift(slot().rank, bytes / 4);
      for (Call& each : calls) each.seed = choice;
      if (Reply reply = run(calls); reply.code != ncclSuccess) return reply;
    }
    return {};
  }

  // Later calls use registered buffers.
  Reply registerBuffers(Words& /*words*/) {
    if (!registered_) registered_.emplace(slot().rank);
    slot().operations.clear();
    slot().rank.workspace = &*registered_;
    void* handle = nullptr;
    return replyTo(ncclCommRegister(comm(), registered_->arena(), IpcWorkspace::kUsable, &handle));
  }

  // Makes one call again and again until it fails, so that the rank is nearly always inside the library. Two sets of
  // buffers take turns, and the last call that succeeded is checked.
  Reply hammer(Words& words) {
    const Call each = readCalls(words).at(0);
    stage({each, each});
    for (size_t round = 0;; ++round) {
      const ncclResult_t result = await(slot().operations[round % 2].issue());
      if (result == ncclSuccess) continue;
      if (round > 0) checkFinished(slot().operations[(round - 1) % 2]);
      return replyTo(result);
    }
  }

  // A kernel that has failed holds its stream until the abort.
  void checkFinished(const Operation& operation) {
    if (onGpu() && aborting_ != comm()) ncclCommAbort(comm());
    operation.check();
  }

  // Overwrites all registered memory, as an application may after an abort. `inspect` checks that it has stayed so.
  Reply reuse(Words& /*words*/) {
    IpcWorkspace& workspace = registered();
    for (size_t done = 0; done < kReusedBytes; done += kMebibyte)
      workspace.upload(workspace.arena() + done, Bytes(kMebibyte, kReused));
    return {};
  }

  Reply inspect(Words& /*words*/) {
    Bytes found(kReusedBytes);
    registered().download(found, registered().arena());
    if (std::ranges::count(found, kReused) != std::ssize(found)) fail("A peer has written to a buffer after the abort");
    return {};
  }

  IpcWorkspace& registered() {
    if (!registered_) fail("Nothing is registered");
    return *registered_;
  }

  // Splits and shrinks again and again, with a call on each child, until something fails. It then aborts, as an
  // application would, and so ends the waits of ranks that did not need the one that has failed.
  Reply branch(Words& words) {
    const auto seed = next<uint64_t>(words);
    const auto rounds = next<uint64_t>(words);
    const Rank parent = slot().rank;
    Reply reply;
    for (uint64_t round = 0; round < rounds && reply.code == ncclSuccess; ++round) {
      const uint64_t choice = hash({seed, round});
      auto excluded = static_cast<int>(choice / 2 % parent.size);
      Rank& child = slot().rank;
      child.comm = nullptr;
      if (choice % 2 == 0) {
        reply = replyTo(
            ncclCommSplit(parent.comm, static_cast<int>(choice >> (8 + parent.index) & 1), 0, &child.comm, nullptr));
      } else if (excluded != parent.index) {
        reply = replyTo(ncclCommShrink(parent.comm, &excluded, 1, &child.comm, nullptr, NCCL_SHRINK_DEFAULT));
      }
      if (child.comm == nullptr) continue;
      if (ncclCommUserRank(child.comm, &child.index) != ncclSuccess ||
          ncclCommCount(child.comm, &child.size) != ncclSuccess)
        fail("A child cannot be queried");
      reply = run({{.seed = choice}});
      reply.code == ncclSuccess ? ncclCommDestroy(child.comm) : ncclCommAbort(child.comm);
    }
    slot().rank = parent;
    if (reply.code != ncclSuccess) ncclCommAbort(parent.comm);
    return reply;
  }

  // Captures the given calls in a graph or, if none is given, replays the graph.
  Reply graph([[maybe_unused]] Words& words) {
#if TUTTI_WITH_CUDA
    cudaStream_t stream = slot().rank.stream();
    const Calls calls = readCalls(words);
    if (calls.empty()) {
      REQUIRE(cudaGraphLaunch(slot().graph.get(), stream));
      return finish(ncclSuccess);
    }
    stage(calls);
    cudaGraph_t captured = nullptr;
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    const ncclResult_t issued = issueAll();
    nap(600);  // The health monitor ticks meanwhile, and must not invalidate the capture.
    REQUIRE(cudaStreamEndCapture(stream, &captured));
    const CudaOwner<cudaGraph_t, cudaGraphDestroy> owner(captured);
    if (issued != ncclSuccess) return replyTo(issued);
    cudaGraphExec_t executable = nullptr;
    REQUIRE(cudaGraphInstantiateWithFlags(&executable, captured, 0));
    slot().graph.reset(executable);
#endif
    return {};
  }

  Reply state(Words& /*words*/) {
    ncclResult_t result = ncclSuccess;
    REQUIRE(ncclCommGetAsyncError(comm(), &result));
    return replyTo(result);
  }

  static void checkGuards(Slot& ended) {
    for (const Operation& operation : ended.operations) {
      ended.rank.workspace->wait(ended.rank.stream());
      operation.sendBuffer().read();
      operation.recvBuffer().read();
    }
    ended.operations.clear();
  }

  Reply forget(ncclResult_t result) {
    checkGuards(slot());
    slots_.erase(current_);
    return replyTo(result);
  }

  Reply abort(Words& /*words*/) { return forget(ncclCommAbort(comm())); }
  Reply destroy(Words& /*words*/) { return forget(ncclCommDestroy(comm())); }

  // Aborts from another thread. To abort an init, it waits for the handle that the next `init` command sets.
  Reply abortLater(Words& words) {
    aborted_ = std::async(std::launch::async, [this, delay = next(words), where = &comm()] {
      nap(delay);
      // The library writes the handle with no synchronisation, so this read races with it on purpose.
      const auto handle = [&]() __attribute__((no_sanitize("thread"))) {
        return *static_cast<volatile ncclComm_t*>(where);
      };
      while (handle() == nullptr) nap(1);
      aborting_ = handle();
      const auto start = std::chrono::steady_clock::now();
      const ncclResult_t result = ncclCommAbort(handle());
      std::fputs("The abort has returned.\n", stderr);
      return Reply{result, concat(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count())};
    });
    return {};
  }

  Reply revokeLater(Words& words) {
    aborted_ = std::async(std::launch::async, [delay = next(words), handle = comm()] {
      nap(delay);
      return Reply{ncclCommRevoke(handle, NCCL_REVOKE_DEFAULT)};
    });
    return {};
  }

  // Gives the seconds that the abort took, once the stream is free.
  Reply joinAbort(Words& /*words*/) {
    Reply reply = aborted_.get();
    aborting_ = nullptr;
    forget(ncclSuccess);
    return reply;
  }

  // The child takes the parent's place.
  Reply adopt(ncclResult_t result, ncclComm_t child) {
    if (result != ncclSuccess) return replyTo(result);
    Rank rank{.workspace = slot().rank.workspace, .comm = child};
    REQUIRE(ncclCommUserRank(child, &rank.index));
    REQUIRE(ncclCommCount(child, &rank.size));
    Reply reply = forget(ncclCommAbort(comm()));
    slot().rank = rank;
    return reply;
  }

  ncclResult_t shrinkInto(ncclComm_t& child, Words& words, int flags) {
    std::vector<int> excluded;
    for (int rank = 0; words >> rank;) excluded.push_back(rank);
    return ncclCommShrink(comm(), excluded.data(), static_cast<int>(excluded.size()), &child, nullptr, flags);
  }

  Reply shrink(Words& words) {
    ncclComm_t child = nullptr;
    const ncclResult_t result = shrinkInto(child, words, NCCL_SHRINK_ABORT);
    return adopt(result, child);
  }

  // Shrinks with the given flags, but destroys the child and keeps the parent.
  Reply exclude(Words& words) {
    ncclComm_t child = nullptr;
    const int flags = next(words);
    const ncclResult_t result = shrinkInto(child, words, flags);
    return replyTo(result == ncclSuccess ? ncclCommDestroy(child) : result);
  }

  Reply split(Words& words) {
    ncclComm_t child = nullptr;
    const ncclResult_t result = ncclCommSplit(comm(), next(words), 0, &child, nullptr);
    return adopt(result, child);
  }

  // Without a value, it unsets the variable.
  Reply set(Words& words) {
    const auto name = next<std::string>(words);
    std::string value;
    words >> value ? setenv(name.c_str(), value.c_str(), 1) : unsetenv(name.c_str());
    return {};
  }

  // The child tries to destroy the communicator, and then lingers, as a data loader does. Gives its result and its id.
  Reply forkAndStay(Words& /*words*/) {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) fail("Cannot make a pipe");
    char result = 0;
    const pid_t child = fork();
    if (child == 0) {
      result = static_cast<char>(ncclCommDestroy(comm()));
      if (write(ends[1], &result, 1) == 1) nap(600'000);
      std::_Exit(0);
    }
    if (child < 0 || read(ends[0], &result, 1) != 1) fail("The child did not report");
    for (const int end : ends) close(end);
    return {result, concat(child)};
  }

  Reply limitFiles(Words& words) {
    const auto most = next<rlim_t>(words);
    const rlimit limit{most, most};
    return {setrlimit(RLIMIT_NOFILE, &limit)};
  }

  Reply allocate(Words& words) {
    void* memory = nullptr;
    const ncclResult_t result = ncclMemAlloc(&memory, next<size_t>(words));
    return replyTo(result == ncclSuccess ? ncclMemFree(memory) : result);
  }

  // Exits without destroying the communicator, either with or without running the exit handlers.
  Reply exitAsItIs(Words& words) {
    if (next(words) == 0) std::_Exit(0);
    slot().operations.clear();
    Workspace::releaseAll();
    std::exit(0);
  }

  static constexpr size_t kMebibyte = 1 << 20;
  static constexpr size_t kReusedBytes = 7 * kMebibyte;
  static constexpr uint8_t kReused = 0x55;

  std::optional<IpcWorkspace> registered_;
  std::map<int, Slot> slots_;
  int current_ = 0;
  std::atomic<ncclComm_t> aborting_ = nullptr;
  std::future<Reply> aborted_;
};

}  // namespace
}  // namespace test

int main() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Whatever else is printed goes with the library's warnings.
  const int replies = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  test::Puppet puppet;
  for (std::string line; std::getline(std::cin, line);) {
    const test::Reply reply = puppet.obey(line);
    std::fflush(stdout);
    dprintf(replies, "%d %s\n", reply.code, reply.text.c_str());
  }
  puppet.obey("reset");
  test::Workspace::releaseAll();
}
