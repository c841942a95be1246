#include "memory.h"

#include <cuda.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>

#include <cstring>
#include <map>

#include "base/arithmetic.h"
#include "base/process.h"
#include "machine.h"
#include "streams.h"

namespace cuda_double {
namespace {

using tutti::FileDescriptor;
using tutti::pidNamespace;

constexpr size_t kGranule = 2 * tutti::kMiB;

// What a descriptor of cuMemExportToShareableHandle holds.
struct PieceFacts {
  int gpu;
  size_t bytes;
  bool isExportable;
};

struct PieceHandle {
  PieceFacts facts;
  int references = 1;
};

// What a cudaIpcMemHandle_t holds.
struct LegacyHandle {
  uint64_t pidNamespace;
  int pid;
  int gpu;
  uint64_t file;
  size_t bytes;
};

std::map<const std::byte*, Region> regions;
std::map<CUmemGenericAllocationHandle, PieceHandle> pieceHandles;
std::map<CUdeviceptr, size_t> reservations;
CUmemGenericAllocationHandle lastPieceHandle = 0;

std::byte* pointerTo(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

// Addresses are never used twice, so that a stale pointer is always caught.
std::byte* reserveAddresses(size_t bytes) {
  return static_cast<std::byte*>(mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

Region& addRegion(MemoryKind kind, const void* first, size_t bytes, int owner) {
  require(regionAt(first) == nullptr, "the memory at {} is mapped or pinned twice", first);
  const auto* const key = static_cast<const std::byte*>(first);
  Region& region = regions[key] = {kind, key, bytes, owner};
  static unsigned long long lastId = 0;
  region.id = ++lastId;
  if (kind != MemoryKind::pinned) region.contents = std::make_shared<tutti::Mapping>(bytes);
  return region;
}

Region& wholeRegion(const char* call, const void* first, MemoryKind kind) {
  Region* const region = regionAt(first);
  require(region != nullptr && region->first == first && region->kind == kind, "{} is given memory of another kind",
          call);
  return *region;
}

// Each call that releases memory may wait for the device, and cuMemUnmap also may not.
void removeRegion(const char* call, const Region& region) {
  requireUnused(call, region);
  noteDeviceWait(call, currentGpu());
  regions.erase(region.first);
}

std::string pathOfLegacyFile(uint64_t number) { return fmt::format("{}/ipc-{}", variable("DOUBLE_FOLDER"), number); }

bool mayAddress(int gpu, const Region& region) {
  if (region.kind == MemoryKind::allocated) return gpu == region.owner || isPeerAccessEnabled(gpu, region.owner);
  return (region.grantedGpus >> gpu & 1) != 0;
}

PieceHandle& pieceHandle(CUmemGenericAllocationHandle handle) {
  require(pieceHandles.contains(handle), "a cuMem handle is used after its release");
  return pieceHandles[handle];
}

CUresult addPieceHandle(CUmemGenericAllocationHandle* handle, PieceFacts facts) {
  pieceHandles[*handle = ++lastPieceHandle] = {facts};
  return CUDA_SUCCESS;
}

}  // namespace

Region* regionAt(const void* address) {
  const auto after = regions.upper_bound(static_cast<const std::byte*>(address));
  if (after == regions.begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return address < region.first + region.bytes ? &region : nullptr;
}

Region& requireAddressable(int gpu, const void* address, size_t bytes, std::string_view what) {
  Region* const region = regionAt(address);
  require(region != nullptr && mayAddress(gpu, *region), "GPU {} cannot address {} at {}", gpu, what, address);
  const std::byte* const end = static_cast<const std::byte*>(address) + bytes;
  if (const std::byte* next = region->first + region->bytes; end > next) {
    require(region->kind == MemoryKind::piece, "{} at {} runs past its allocation", what, address);
    requireAddressable(gpu, next, end - next, what);
  }
  return *region;
}

std::byte* contentsOf(int gpu, const void* address, size_t bytes, std::string_view what) {
  const Region& region = requireAddressable(gpu, address, bytes, what);
  auto* const first = static_cast<std::byte*>(const_cast<void*>(address));
  return region.contents ? region.contents->data() + (first - region.first) : first;
}

size_t countLiveMemory() {
  const auto lock = lockDouble();
  return regions.size() + pieceHandles.size() + reservations.size();
}

}  // namespace cuda_double

using namespace cuda_double;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMemGetInfo(size_t* /*free*/, size_t* /*total*/) { return cudaErrorNotSupported; }

cudaError_t cudaMalloc(void** first, size_t bytes) {
  const auto lock = lockDouble();
  // With peer access it maps the memory on other GPUs too, and may wait for them. A GPU without cuMem has no choice.
  if (!hasQuirk("no-vmm")) noteDeviceWait("cudaMalloc", currentGpu());
  addRegion(MemoryKind::allocated, *first = reserveAddresses(bytes), bytes, currentGpu());
  return cudaSuccess;
}

cudaError_t cudaFree(void* first) {
  const auto lock = lockDouble();
  const Region& region = wholeRegion("cudaFree", first, MemoryKind::allocated);
  require(!region.file || flock(region.file.get(), LOCK_EX | LOCK_NB) == 0,
          "exported memory is freed before an importer has closed it");
  removeRegion("cudaFree", region);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* first, size_t bytes, unsigned flags) {
  const auto lock = lockDouble();
  noteUnsafeCall("cudaHostRegister");
  const unsigned gpus = (flags & cudaHostRegisterPortable) != 0 ? ~0U : 1U << currentGpu();
  addRegion(MemoryKind::pinned, first, bytes, currentGpu()).grantedGpus = isPlanted("not-pinned") ? 0 : gpus;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* first) {
  const auto lock = lockDouble();
  removeRegion("cudaHostUnregister", wholeRegion("cudaHostUnregister", first, MemoryKind::pinned));
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** mapped, void* host, unsigned /*flags*/) {
  return answer(mapped, host, cudaSuccess);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const auto lock = lockDouble();
  *attributes = {};
  if (const Region* region = regionAt(address)) {
    attributes->type = region->kind == MemoryKind::pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = deviceOf(region->owner);
  }
  return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* first) {
  const auto lock = lockDouble();
  Region& region = wholeRegion("cudaIpcGetMemHandle", first, MemoryKind::allocated);
  if (!region.file && getrandom(&region.handle, sizeof region.handle, 0) > 0)
    region.file = FileDescriptor(open(pathOfLegacyFile(region.handle).c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600));
  const LegacyHandle contents{pidNamespace(), getpid(), region.owner, region.handle, region.bytes};
  std::memcpy(handle, &contents, sizeof contents);
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** first, cudaIpcMemHandle_t handle, unsigned /*flags*/) {
  const auto lock = lockDouble();
  noteUnsafeCall("cudaIpcOpenMemHandle");
  LegacyHandle theirs{};
  std::memcpy(&theirs, &handle, sizeof theirs);
  if (theirs.pidNamespace != pidNamespace()) return cudaErrorDeviceUninitialized;
  require(theirs.pid != getpid(), "a process opens its own IPC handle");
  if (!canMap(currentGpu(), theirs.gpu)) return cudaErrorPeerAccessUnsupported;
  if (theirs.gpu != currentGpu()) enablePeerAccess(currentGpu(), theirs.gpu);
  for (auto& [address, region] : regions) {
    if (region.kind != MemoryKind::opened || region.handle != theirs.file) continue;
    ++region.opens;
    return answer(first, const_cast<std::byte*>(address), cudaSuccess);
  }
  Region& region = addRegion(MemoryKind::opened, *first = reserveAddresses(theirs.bytes), theirs.bytes, theirs.gpu);
  region.grantedGpus = 1U << currentGpu();
  region.handle = theirs.file;
  region.opens = 1;
  region.file = FileDescriptor(open(pathOfLegacyFile(theirs.file).c_str(), O_RDWR | O_CLOEXEC));
  flock(region.file.get(), LOCK_SH);
  return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void* first) {
  const auto lock = lockDouble();
  Region& region = wholeRegion("cudaIpcCloseMemHandle", first, MemoryKind::opened);
  if (--region.opens == 0 && !isPlanted("not-closed")) removeRegion("cudaIpcCloseMemHandle", region);
  return cudaSuccess;
}

CUresult cuPointerGetAttributes(unsigned /*count*/, CUpointer_attribute* attribute, void** value, CUdeviceptr address) {
  const auto lock = lockDouble();
  const Region* const region = regionAt(pointerTo(address));
  if (region == nullptr) return CUDA_SUCCESS;
  const auto give = [&]<class Value>(Value given) { return answer(static_cast<Value*>(*value), given, CUDA_SUCCESS); };
  switch (*attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(region->kind == MemoryKind::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(deviceOf(region->owner));
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return give(region->kind == MemoryKind::allocated);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(region->first);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return give(region->id);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(region->bytes);
    default: return CUDA_SUCCESS;
  }
}

CUresult cuMemGetAddressRange(CUdeviceptr* first, size_t* bytes, CUdeviceptr address) {
  const auto lock = lockDouble();
  gpuOfContext("cuMemGetAddressRange");
  const Region* const region = regionAt(pointerTo(address));
  if (region == nullptr) return CUDA_ERROR_NOT_FOUND;
  *bytes = region->bytes;
  return answer(first, reinterpret_cast<CUdeviceptr>(region->first), CUDA_SUCCESS);
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*which*/) {
  return answer(bytes, kGranule, CUDA_SUCCESS);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long /*flags*/) {
  const auto lock = lockDouble();
  require(!hasQuirk("no-vmm") && bytes % kGranule == 0, "cuMemCreate is unsupported, or given an odd size");
  const bool isExportable = properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return addPieceHandle(handle, {gpuOf(properties->location.id), bytes, isExportable});
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto lock = lockDouble();
  if (--pieceHandle(handle).references == 0) pieceHandles.erase(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  const auto lock = lockDouble();
  const Region* const region = regionAt(address);
  if (region == nullptr || region->kind != MemoryKind::piece) return CUDA_ERROR_INVALID_VALUE;
  ++pieceHandle(region->handle).references;
  return answer(handle, region->handle, CUDA_SUCCESS);
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  const auto lock = lockDouble();
  const PieceFacts facts = pieceHandle(handle).facts;
  *properties = {.location = {CU_MEM_LOCATION_TYPE_DEVICE, deviceOf(facts.gpu)}};
  if (facts.isExportable) properties->requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType /*type*/, unsigned long long /*flags*/) {
  const auto lock = lockDouble();
  const PieceFacts facts = pieceHandle(handle).facts;
  FileDescriptor file(memfd_create("piece", 0));
  if (!facts.isExportable || write(file.get(), &facts, sizeof facts) < 0) return CUDA_ERROR_INVALID_VALUE;
  return answer(static_cast<int*>(descriptor), file.release(), CUDA_SUCCESS);
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType /*type*/) {
  const auto lock = lockDouble();
  PieceFacts facts{};
  require(pread(static_cast<int>(reinterpret_cast<intptr_t>(descriptor)), &facts, sizeof facts, 0) == sizeof facts,
          "what is imported is no descriptor of GPU memory");
  return addPieceHandle(handle, facts);
}

CUresult cuMemAddressReserve(CUdeviceptr* first, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wanted*/,
                             unsigned long long /*flags*/) {
  const auto lock = lockDouble();
  reservations[*first = reinterpret_cast<CUdeviceptr>(reserveAddresses(bytes))] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr first, size_t bytes) {
  const auto lock = lockDouble();
  const auto mapped = regions.lower_bound(pointerTo(first));
  require(reservations[first] == bytes && (mapped == regions.end() || mapped->first >= pointerTo(first + bytes)),
          "cuMemAddressFree is given other than a whole reservation with nothing mapped");
  reservations.erase(first);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr first, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  const auto lock = lockDouble();
  PieceHandle& piece = pieceHandle(handle);
  const auto after = reservations.upper_bound(first);
  require(after != reservations.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second &&
              offset == 0 && bytes == piece.facts.bytes,
          "cuMemMap is given other than a whole piece and reserved addresses");
  addRegion(MemoryKind::piece, pointerTo(first), bytes, piece.facts.gpu).handle = handle;
  ++piece.references;
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr first, size_t bytes) {
  const auto lock = lockDouble();
  const Region& region = wholeRegion("cuMemUnmap", pointerTo(first), MemoryKind::piece);
  require(region.bytes == bytes, "cuMemUnmap is given other than what was mapped");
  cuMemRelease(region.handle);
  removeRegion("cuMemUnmap", region);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr first, size_t bytes, const CUmemAccessDesc* access, size_t /*count*/) {
  const auto lock = lockDouble();
  const int user = gpuOf(access->location.id);
  for (CUdeviceptr next = first; next < first + bytes;) {
    Region& region = wholeRegion("cuMemSetAccess", pointerTo(next), MemoryKind::piece);
    next += region.bytes;
    require(next <= first + bytes, "cuMemSetAccess is given a part of a piece");
    if (!canMap(user, region.owner)) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (user == region.owner || !isPlanted("no-access-granted")) region.grantedGpus |= 1U << user;
  }
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
