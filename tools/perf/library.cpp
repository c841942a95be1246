#include "perf/library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <cstring>

#include "base/posix.h"
#include "common/failure.h"
#include "common/wording.h"

namespace tutti::perf {
namespace {

const char* fileOfHandle(void* handle) {
  link_map* map = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, &map);
  return map->l_name;
}

std::string_view fileOfSymbol(void* symbol) {
  Dl_info info{};
  return dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

// Looks up a function in this library's own file. dlsym also searches its dependencies, and could return a function of
// another NCCL, so such a result is ignored.
template <class Signature>
void bind(void* handle, Entry<Signature>& entry) {
  void* symbol = dlsym(handle, entry.name);
  if (symbol != nullptr && fileOfSymbol(symbol) == fileOfHandle(handle)) {
    entry.address = reinterpret_cast<Signature*>(symbol);
  }
}

}  // namespace

Library::Library(void* handle, std::string path) : path_(std::move(path)) {
  const auto bindAll = [handle](auto&... entries) { (bind(handle, entries), ...); };
  bindAll(memAlloc, memFree, getUniqueId, commInitRank, commInitRankConfig, commDestroy, commGetAsyncError,
          commRegister, commDeregister, commWindowRegister, commWindowDeregister, commGetPlan, commGetCandidates,
          commDescribe, redOpCreatePreMulSum, redOpDestroy, groupStart, groupEnd, allReduce, allGather, reduceScatter,
          broadcast, reduce, alltoAll, gather, scatter, send, recv, version_, errorString_, lastError_, tuttiVersion_,
          tuttiBackend_);
}

std::optional<Library> Library::tryOpen(const std::string& name, std::string& whyNot) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    whyNot = dlerror();
    return std::nullopt;
  }
  Library library(handle, std::filesystem::weakly_canonical(fileOfHandle(handle)));
  if (library.version_.address == nullptr) {
    whyNot = fmt::format("{} does not define ncclGetVersion, so it is not a library with NCCL's ABI", library.path_);
    return std::nullopt;
  }
  // A preloaded NCCL would interpose on the calls that this library makes to its own exported functions.
  void* preloaded = dlsym(RTLD_DEFAULT, library.version_.name);
  if (preloaded != nullptr && fileOfSymbol(preloaded) != fileOfHandle(handle)) {
    fail(Exit::usage, "{} is preloaded and would mix with {}. Run without it in LD_PRELOAD.", fileOfSymbol(preloaded),
         library.path_);
  }
  return library;
}

Library Library::open(const std::filesystem::path& file) {
  std::string whyNot;
  std::optional<Library> library = tryOpen(std::filesystem::absolute(file), whyNot);
  if (!library) fail(Exit::usage, "cannot load the library: {}", whyNot);
  return *library;
}

// The loader knows a file by its name and its inode, so the copy needs both to itself for as long as the process lives.
Library Library::loadCopy() const {
  FileDescriptor memory(memfd_create("library", MFD_CLOEXEC));
  if (!memory) fail(Exit::internal, "cannot make a copy of {}: {}", path_, std::strerror(errno));
  const std::filesystem::path file = fmt::format("/proc/self/fd/{}", memory.get());
  std::filesystem::copy_file(path_, file, std::filesystem::copy_options::overwrite_existing);
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(Exit::internal, "cannot load a copy of {}: {}", path_, dlerror());
  memory.release();
  return {handle, path_};
}

std::filesystem::path Library::tuttiPath() {
  const std::filesystem::path prefix = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  // Under an install prefix, lib/libnccl.so.2 could be the system's NCCL, so it is never used there.
  const bool isInstalled = exists(prefix / "lib/tutti") || exists(prefix / "share/doc/tutti");
  return prefix / (isInstalled ? "lib/tutti" : "lib") / "libnccl.so.2";
}

int Library::versionCode() const {
  int code = 0;
  call(version_, &code);
  return code;
}

std::string Library::title() const {
  if (isTutti()) return fmt::format("Tutti {}", tuttiVersion_.address());
  return cli::titleOfNccl(versionCode());
}

Backend Library::backend() const {
  tuttiBackend_t backend = tuttiBackendCuda;
  if (tuttiBackend_.address != nullptr) call(tuttiBackend_, &backend);
  return backend == tuttiBackendHost ? Backend::host : Backend::cuda;
}

void Library::check(ncclResult_t result, const char* what) const {
  if (result == ncclSuccess) return;
  fail(Exit::nccl, "{} failed in {}: {}. {}", what, path_,
       errorString_.address != nullptr ? errorString_.address(result) : std::to_string(result),
       lastError_.address != nullptr ? lastError_.address(nullptr) : "");
}

void Library::failMissing(const char* function) const {
  fail(Exit::unsupported, "this run needs {}, which {} does not define. Use NCCL 2.28 or later.", function, path_);
}

}  // namespace tutti::perf
