// PMIx, as Open MPI's launchers serve it. The client library is found at run time, so that no build needs MPI.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <vector>

#include "common/failure.h"
#include "perf/launcher_store.h"

namespace tutti::perf {
namespace {

// The few types and constants of PMIx's ABI that we need. They have been the same since its version 2.
constexpr uint16_t kBool = 1;
constexpr uint16_t kString = 3;
constexpr uint8_t kGlobalScope = 3;

struct Process {
  std::array<char, 256> job;
  uint32_t rank;
};

struct Value {
  uint16_t type;
  union {
    bool flag;
    const char* string;
    std::array<void*, 3> largest;
  };
};

struct Info {
  std::array<char, 512> key;
  uint32_t flags;
  Value value;
};

[[noreturn]] void giveUpOnPmix(std::string_view why) {
  fail(Exit::unsupported, "the ranks cannot find each other through the launcher's PMIx: {}. {}", why,
       kRootAddressAdvice);
}

int parentOf(int pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  int parent = 0;
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) parent = std::stoi(line.substr(5));
  }
  return parent;
}

// The launcher's daemon is among our ancestors, and the copy that it has loaded is sure to match it, wherever that was
// installed. Open MPI 4 bundles PMIx inside a plug-in of its own.
std::vector<std::string> candidates() {
  std::vector<std::string> files;
  for (int pid = getppid(); pid > 0 && files.empty(); pid = parentOf(pid)) {
    std::ifstream mappings(fmt::format("/proc/{}/maps", pid));
    for (std::string line; std::getline(mappings, line);) {
      const std::filesystem::path file = line.substr(std::min(line.find('/'), line.size()));
      const std::string name = file.filename();
      const bool isPmix = name.starts_with("libpmix") || name.starts_with("mca_pmix_pmix");
      if (isPmix && (files.empty() || files.back() != file)) files.push_back(file);
    }
  }
  files.emplace_back("libpmix.so.2");
  return files;
}

class Client {
 public:
  Client() {
    std::string whyNot;
    for (const std::string& file : candidates()) {
      // Its own plug-ins look for its symbols in the global scope.
      library_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL);
      if (library_ != nullptr && find("Init") != nullptr) return;
      whyNot = library_ == nullptr ? dlerror() : file + " lacks PMIx_Init";
    }
    giveUpOnPmix(whyNot + ". Put the folder of the launcher's libpmix.so.2 in LD_LIBRARY_PATH");
  }

  template <class... Args>
  void call(const char* name, Args... args) const {
    void* function = find(name);
    if (function == nullptr) giveUpOnPmix(fmt::format("the library lacks PMIx_{}", name));
    const int status = reinterpret_cast<int (*)(Args...)>(function)(args...);
    if (status != 0) giveUpOnPmix(fmt::format("PMIx_{} returned {}", name, status));
  }

 private:
  // A bundled copy may have been renamed.
  void* find(const char* name) const {
    for (const char* prefix : {"", "OPAL_MCA_PMIX3X_", "OPAL_MCA_PMIX4X_"}) {
      if (void* symbol = dlsym(library_, fmt::format("{}PMIx_{}", prefix, name).c_str())) return symbol;
    }
    return nullptr;
  }

  void* library_ = nullptr;
};

}  // namespace

std::string shareThroughPmix(const Launch& launch, const std::string& word) {
  constexpr size_t kNone = 0;
  const Client pmix;
  Process process{};
  pmix.call("Init", &process, nullptr, kNone);
  if (launch.rank == 0) {
    Value value{.type = kString, .string = word.c_str()};
    pmix.call("Put", kGlobalScope, kStoreKey, &value);
  }
  pmix.call("Commit");
  // Collecting brings the value to every machine, so rank 0 may finalise before the others have read it.
  const Info collect{.key = {"pmix.collect"}, .value = {.type = kBool, .flag = true}};
  pmix.call("Fence", nullptr, kNone, &collect, size_t{1});

  process.rank = 0;
  Value* value = nullptr;
  pmix.call("Get", &process, kStoreKey, nullptr, kNone, &value);
  std::string shared = value->type == kString ? value->string : "";
  pmix.call("Finalize", nullptr, kNone);
  return shared;
}

}  // namespace tutti::perf
