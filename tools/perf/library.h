// Loads a library with NCCL's ABI by dlopen, so that one process can hold both Tutti and NCCL.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "nccl.h"
#include "tutti.h"

namespace tutti::perf {

enum class Backend { host, cuda };

// One function of a library. `address` is null if the library lacks it.
template <class Signature>
struct Entry {
  const char* name;
  Signature* address = nullptr;
};

// A library is never unloaded, because its threads and exit handlers may still run. Copies of this object share it.
class Library {
 public:
  // A name without a slash is searched for by the dynamic loader.
  static std::optional<Library> tryOpen(const std::string& name, std::string& whyNot);
  static Library open(const std::filesystem::path& file);

  // Loads the file again, as a library with a state of its own.
  Library loadCopy() const;

  // The path of Tutti's library, which is found relative to the running program.
  static std::filesystem::path tuttiPath();

  const std::string& path() const { return path_; }
  bool isTutti() const { return tuttiVersion_.address != nullptr; }
  int versionCode() const;
  // "Tutti 0.1.0" or "NCCL 2.32.3".
  std::string title() const;
  // A library without tuttiGetBackend is taken to work on CUDA memory, as NCCL does.
  Backend backend() const;

  // Calls a function, and fails with the library's own explanation unless it succeeds.
  template <class Signature, class... Args>
  void call(const Entry<Signature>& entry, Args... args) const {
    if (entry.address == nullptr) failMissing(entry.name);
    check(entry.address(args...), entry.name);
  }
  void check(ncclResult_t result, const char* what) const;

  Entry<decltype(ncclMemAlloc)> memAlloc{"ncclMemAlloc"};
  Entry<decltype(ncclMemFree)> memFree{"ncclMemFree"};
  Entry<decltype(ncclGetUniqueId)> getUniqueId{"ncclGetUniqueId"};
  Entry<decltype(ncclCommInitRank)> commInitRank{"ncclCommInitRank"};
  Entry<decltype(ncclCommInitRankConfig)> commInitRankConfig{"ncclCommInitRankConfig"};
  Entry<decltype(ncclCommDestroy)> commDestroy{"ncclCommDestroy"};
  Entry<decltype(ncclCommGetAsyncError)> commGetAsyncError{"ncclCommGetAsyncError"};
  Entry<decltype(ncclCommRegister)> commRegister{"ncclCommRegister"};
  Entry<decltype(ncclCommDeregister)> commDeregister{"ncclCommDeregister"};
  Entry<decltype(ncclCommWindowRegister)> commWindowRegister{"ncclCommWindowRegister"};
  Entry<decltype(ncclCommWindowDeregister)> commWindowDeregister{"ncclCommWindowDeregister"};
  Entry<decltype(tuttiCommGetPlan)> commGetPlan{"tuttiCommGetPlan"};
  Entry<decltype(tuttiCommGetCandidates)> commGetCandidates{"tuttiCommGetCandidates"};
  Entry<decltype(tuttiCommDescribe)> commDescribe{"tuttiCommDescribe"};
  Entry<decltype(ncclRedOpCreatePreMulSum)> redOpCreatePreMulSum{"ncclRedOpCreatePreMulSum"};
  Entry<decltype(ncclRedOpDestroy)> redOpDestroy{"ncclRedOpDestroy"};
  Entry<decltype(ncclGroupStart)> groupStart{"ncclGroupStart"};
  Entry<decltype(ncclGroupEnd)> groupEnd{"ncclGroupEnd"};
  Entry<decltype(ncclAllReduce)> allReduce{"ncclAllReduce"};
  Entry<decltype(ncclAllGather)> allGather{"ncclAllGather"};
  Entry<decltype(ncclReduceScatter)> reduceScatter{"ncclReduceScatter"};
  Entry<decltype(ncclBroadcast)> broadcast{"ncclBroadcast"};
  Entry<decltype(ncclReduce)> reduce{"ncclReduce"};
  Entry<decltype(ncclAlltoAll)> alltoAll{"ncclAlltoAll"};
  Entry<decltype(ncclGather)> gather{"ncclGather"};
  Entry<decltype(ncclScatter)> scatter{"ncclScatter"};
  Entry<decltype(ncclSend)> send{"ncclSend"};
  Entry<decltype(ncclRecv)> recv{"ncclRecv"};

 private:
  Entry<decltype(ncclGetVersion)> version_{"ncclGetVersion"};
  Entry<decltype(ncclGetErrorString)> errorString_{"ncclGetErrorString"};
  Entry<decltype(ncclGetLastError)> lastError_{"ncclGetLastError"};
  Entry<decltype(tuttiGetVersion)> tuttiVersion_{"tuttiGetVersion"};
  Entry<decltype(tuttiGetBackend)> tuttiBackend_{"tuttiGetBackend"};

  Library(void* handle, std::string path);
  [[noreturn]] void failMissing(const char* function) const;

  std::string path_;
};

}  // namespace tutti::perf
