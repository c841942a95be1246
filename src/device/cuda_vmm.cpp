#include "device/cuda_vmm.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "base/arithmetic.h"
#include "device/cuda.h"

namespace tutti::vmm {
namespace {

constexpr CUmemAllocationHandleType kDescriptorType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// A driver that is too old for an attribute lacks the feature.
bool has(int ordinal, CUdevice_attribute feature) {
  CUdevice device = 0;
  int value = 0;
  checkDriver(TUTTI_DRIVER(cuDeviceGet)(&device, ordinal), "find a GPU");
  return TUTTI_DRIVER(cuDeviceGetAttribute)(&value, feature, device) == CUDA_SUCCESS && value != 0;
}

CUdeviceptr addressOf(const std::byte* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUmemAllocationProp propertiesOfPieces(int ordinal) {
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = kDescriptorType,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
  properties.allocFlags.gpuDirectRDMACapable =
      has(ordinal, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
  return properties;
}

CUmemGenericAllocationHandle createPiece(int ordinal, size_t bytes) {
  const CUmemAllocationProp properties = propertiesOfPieces(ordinal);
  CUmemGenericAllocationHandle handle = 0;
  if (const CUresult status = TUTTI_DRIVER(cuMemCreate)(&handle, bytes, &properties, 0); status != CUDA_SUCCESS)
    checkDriver(status, describeFailedAllocation(ordinal, bytes));
  return handle;
}

// The piece that is mapped at an address.
class MappedPiece {
 public:
  explicit MappedPiece(const std::byte* address) {
    CUdeviceptr first = 0;
    size_t bytes = 0;
    if (TUTTI_DRIVER(cuMemGetAddressRange)(&first, &bytes, addressOf(address)) != CUDA_SUCCESS ||
        TUTTI_DRIVER(cuMemRetainAllocationHandle)(&handle_, const_cast<std::byte*>(address)) != CUDA_SUCCESS)
      throw Error(ncclInvalidUsage, "It runs past the end of its allocation.");
    memory_ = {reinterpret_cast<const std::byte*>(first), bytes};
  }
  MappedPiece(const MappedPiece&) = delete;
  ~MappedPiece() { TUTTI_DRIVER(cuMemRelease)(handle_); }

  const std::byte* begin() const { return memory_.data(); }
  const std::byte* end() const { return memory_.data() + memory_.size(); }

  CUmemAllocationProp properties() const {
    CUmemAllocationProp properties{};
    checkDriver(TUTTI_DRIVER(cuMemGetAllocationPropertiesFromHandle)(&properties, handle_), "look GPU memory up");
    return properties;
  }

  FileDescriptor exportDescriptor() const {
    if ((properties().requestedHandleTypes & kDescriptorType) == 0)
      throw Error(ncclInvalidUsage, "It was created without CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR.");
    int number = -1;
    checkDriver(TUTTI_DRIVER(cuMemExportToShareableHandle)(&number, handle_, kDescriptorType, 0), "export GPU memory");
    fcntl(number, F_SETFD, FD_CLOEXEC);
    return FileDescriptor(number);
  }

 private:
  CUmemGenericAllocationHandle handle_ = 0;
  std::span<const std::byte> memory_;
};

}  // namespace

bool isSupported(int ordinal) {
  return has(ordinal, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
         has(ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

size_t granularity(int ordinal) {
  const CUmemAllocationProp properties = propertiesOfPieces(ordinal);
  size_t unit = 0;
  checkDriver(TUTTI_DRIVER(cuMemGetAllocationGranularity)(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
              "ask about the GPU's pages");
  return unit;
}

Range::Range(size_t bytes) : bytes_(bytes) {
  checkDriver(TUTTI_DRIVER(cuMemAddressReserve)(&address_, bytes, 0, 0, 0),
              fmt::format("reserve addresses for {} bytes of GPU memory", bytes));
}

void Range::append(unsigned long long handle, size_t bytes) {
  Piece& piece = pieces_.emplace_back(Piece{handle});
  checkDriver(TUTTI_DRIVER(cuMemMap)(address_ + mappedBytes_, bytes, 0, handle, 0), "map GPU memory");
  piece.mappedBytes = bytes;
  mappedBytes_ += bytes;
}

void Range::dropPieces() noexcept {
  CUdeviceptr next = address_;
  for (const Piece& piece : std::exchange(pieces_, {})) {
    if (piece.mappedBytes != 0) TUTTI_DRIVER(cuMemUnmap)(next, piece.mappedBytes);
    TUTTI_DRIVER(cuMemRelease)(piece.handle);
    next += piece.mappedBytes;
  }
  mappedBytes_ = 0;
}

void Range::unmap() noexcept {
  dropPieces();
  if (address_ != 0) TUTTI_DRIVER(cuMemAddressFree)(std::exchange(address_, 0), bytes_);
}

void Range::mapNewPiece(int ordinal) { append(createPiece(ordinal, bytes_), bytes_); }

// The piece comes first, so that a size which no GPU has is reported as a lack of memory and not of addresses.
std::shared_ptr<Range> Range::create(int ordinal, size_t bytes) {
  const size_t whole = roundUp(bytes, granularity(ordinal));
  const CUmemGenericAllocationHandle handle = createPiece(ordinal, whole);
  std::shared_ptr<Range> range;
  try {
    range.reset(new Range(whole));
  } catch (...) {
    TUTTI_DRIVER(cuMemRelease)(handle);
    throw;
  }
  range->append(handle, whole);
  return range;
}

std::shared_ptr<Range> Range::import(std::span<const ExportedPiece> pieces, const WaitLimit& limit) {
  size_t bytes = 0;
  for (const ExportedPiece& piece : pieces) bytes += piece.bytes;
  std::shared_ptr<Range> range(new Range(bytes));
  range->mapImported(pieces, limit);
  return range;
}

void Range::mapImported(std::span<const ExportedPiece> pieces, const WaitLimit& limit) {
  for (const ExportedPiece& piece : pieces) {
    const FileDescriptor descriptor = fetchDescriptor(piece.ticket, limit);
    void* const number = reinterpret_cast<void*>(intptr_t{descriptor.get()});
    CUmemGenericAllocationHandle handle = 0;
    checkDriver(TUTTI_DRIVER(cuMemImportFromShareableHandle)(&handle, number, kDescriptorType),
                "import a peer's GPU memory");
    append(handle, piece.bytes);
  }
}

void grantAccess(std::span<const std::byte> pieces, int ordinal) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, ordinal}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  checkDriver(TUTTI_DRIVER(cuMemSetAccess)(addressOf(pieces.data()), pieces.size(), &access, 1),
              fmt::format("give GPU {} access to the memory", ordinal));
}

std::span<const std::byte> piecesAround(std::span<const std::byte> buffer, int ordinal) {
  const std::byte* const first = MappedPiece(buffer.data()).begin();
  const std::byte* next = first;
  while (next < buffer.data() + buffer.size()) {
    const MappedPiece piece(next);
    if (const CUmemLocation place = piece.properties().location;
        place.type != CU_MEM_LOCATION_TYPE_DEVICE || place.id != ordinal)
      throw Error(ncclInvalidUsage, fmt::format("Some of it is not on GPU {}.", ordinal));
    next = piece.end();
  }
  return {first, next};
}

std::vector<Range::ExportedPiece> exportPieces(std::span<const std::byte> pieces, std::deque<DescriptorOffer>& offers) {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  std::vector<Range::ExportedPiece> exported;
  for (const std::byte* next = pieces.data(); next < pieces.data() + pieces.size();) {
    if (exported.size() > descriptors.rlim_cur / 4)
      throw Error(ncclSystemError, "It has so many pieces that they would take a quarter of ulimit -n.");
    const MappedPiece piece(next);
    exported.push_back(
        {offers.emplace_back(piece.exportDescriptor()).ticket(), static_cast<size_t>(piece.end() - next)});
    next = piece.end();
  }
  return exported;
}

}  // namespace tutti::vmm
