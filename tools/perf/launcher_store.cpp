// Clients of the two protocols by which MPI launchers offer a key-value store: PMI-1 and PMIx. With either, rank 0 puts
// the value, all ranks pass a barrier, and each gets the value. Neither client has a timeout of its own.
#include "perf/launcher_store.h"

#include <dlfcn.h>
#include <pmix.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "base/posix.h"
#include "common/failure.h"
#include "common/wording.h"
#include "perf/children.h"
#include "perf/watchdog.h"

namespace tutti::perf {
namespace {

constexpr char kStoreKey[] = "tutti-perf-root";

[[noreturn]] void failPmi(std::string_view why) {
  fail(Exit::unsupported, "the ranks cannot find each other through the launcher's PMI: {}. {}", why,
       kRootAddressAdvice);
}

// Returns the value of `name` in a PMI-1 reply, which is a line of name=value pairs.
std::string field(const std::string& line, std::string_view name) {
  const size_t found = line.find(fmt::format(" {}=", name));
  if (found == std::string::npos) return "";
  const size_t start = found + name.size() + 2;
  return line.substr(start, line.find(' ', start) - start);
}

std::string request(int socket, const std::string& command) {
  const std::string line = fmt::format("cmd={}\n", command);
  if (send(socket, line.data(), line.size(), MSG_NOSIGNAL) < 0) {
    failPmi(fmt::format("cannot write to PMI_FD={} ({})", socket, std::strerror(errno)));
  }
  std::string reply;
  for (char letter = 0; recv(socket, &letter, 1, 0) == 1; reply += letter) {
    if (letter != '\n') continue;
    if (const std::string code = field(reply, "rc"); !code.empty() && code != "0") failPmi("it answered " + reply);
    return reply;
  }
  failPmi(fmt::format("it closed PMI_FD={}", socket));
}

// PMI-1 is a line protocol, which MPICH's Hydra and `srun --mpi=pmi2` speak on the inherited socket PMI_FD.
std::string shareThroughPmi(const Launch& launch, const std::string& value) {
  const std::optional<double> descriptor = cli::numberFromEnvironment("PMI_FD");
  if (!descriptor) failPmi(fmt::format("PMI_SIZE={}, but PMI_FD is not set", launch.size));
  const int socket = static_cast<int>(std::min(*descriptor, 1e9));

  request(socket, "init pmi_version=1 pmi_subversion=1");
  const std::string entry =
      fmt::format("kvsname={} key={}", field(request(socket, "get_my_kvsname"), "kvsname"), kStoreKey);
  if (launch.rank == 0) request(socket, fmt::format("put {} value={}", entry, value));
  request(socket, "barrier_in");
  std::string shared = field(request(socket, "get " + entry), "value");
  request(socket, "finalize");
  return shared;
}

[[noreturn]] void failPmix(std::string_view why) {
  fail(Exit::unsupported, "the ranks cannot find each other through the launcher's PMIx: {}. {}", why,
       kRootAddressAdvice);
}

// PMIx's client library. It is loaded at run time, so that the programs also start on a machine that lacks it.
class PmixLibrary {
 public:
  // PMIx's own plug-ins look for its symbols in the global scope.
  PmixLibrary() : handle_(dlopen("libpmix.so.2", RTLD_LAZY | RTLD_GLOBAL)) {
    if (handle_ != nullptr) return;
    failPmix(fmt::format("{}. Install libpmix, or put the launcher's copy of it in LD_LIBRARY_PATH", dlerror()));
  }

  // `Function` is the type that pmix.h declares for `name`.
  template <class Function, class... Args>
  void call(const char* name, Args... args) const {
    auto* function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) failPmix(fmt::format("libpmix.so.2 lacks {}", name));
    const pmix_status_t status = function(args...);
    if (status != PMIX_SUCCESS) failPmix(fmt::format("{} returned {}", name, status));
  }

 private:
  void* handle_;
};

// Open MPI's launchers serve PMIx. The structures are filled field by field, because PMIx's macros for that call
// functions of the library, which is not linked.
std::string shareThroughPmix(const Launch& launch, const std::string& value) {
  const PmixLibrary pmix;
  pmix_proc_t process{};
  pmix.call<decltype(PMIx_Init)>("PMIx_Init", &process, nullptr, 0);
  if (launch.rank == 0) {
    pmix_value_t entry{.type = PMIX_STRING, .data = {.string = const_cast<char*>(value.c_str())}};
    pmix.call<decltype(PMIx_Put)>("PMIx_Put", PMIX_GLOBAL, kStoreKey, &entry);
  }
  pmix.call<decltype(PMIx_Commit)>("PMIx_Commit");

  // PMIX_COLLECT_DATA copies the value to every machine, so rank 0 may finalize before the others have read it.
  pmix_info_t collect{};
  std::string_view(PMIX_COLLECT_DATA).copy(collect.key, PMIX_MAX_KEYLEN);
  collect.value = {.type = PMIX_BOOL, .data = {.flag = true}};
  pmix.call<decltype(PMIx_Fence)>("PMIx_Fence", nullptr, 0, &collect, 1);

  process.rank = 0;
  pmix_value_t* found = nullptr;
  pmix.call<decltype(PMIx_Get)>("PMIx_Get", &process, kStoreKey, nullptr, 0, &found);
  std::string shared = found->type == PMIX_STRING ? found->data.string : "";
  pmix.call<decltype(PMIx_Finalize)>("PMIx_Finalize", nullptr, 0);
  return shared;
}

}  // namespace

// The client runs in a child process, so that PMIx's threads and symbols never share a process with the measured
// library.
std::string shareThroughLauncher(const Launch& launch, const std::string& value, int timeoutSeconds) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw systemError("make a pipe");
  const FileDescriptor reader(ends[0]);
  const FileDescriptor writer(ends[1]);

  Children child;
  child.start([&]() -> Exit {
    const bool isPmix = launch.exchange == Launch::Exchange::pmix;
    const Watchdog watchdog(timeoutSeconds, fmt::format("the launcher's exchange ({}), which all {} ranks must join,",
                                                        isPmix ? "PMIx" : "PMI", launch.size));
    const std::string shared = (isPmix ? shareThroughPmix : shareThroughPmi)(launch, value) + '\0';
    if (write(writer.get(), shared.data(), shared.size()) < 0) throw systemError("write to a pipe");
    std::_Exit(0);
  });
  // A child that failed has already printed the cause.
  if (const Exit result = child.wait(); result != Exit::success) std::_Exit(static_cast<int>(result));

  std::array<char, PIPE_BUF> shared{};
  if (read(reader.get(), shared.data(), shared.size() - 1) < 0) throw systemError("read from a pipe");
  return shared.data();
}

}  // namespace tutti::perf
