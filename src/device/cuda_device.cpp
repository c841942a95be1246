#include "device/cuda_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/arithmetic.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/wire.h"
#include "device/cuda.h"
#include "device/cuda_ipc.h"
#include "device/cuda_release.h"
#include "device/cuda_vmm.h"

namespace tutti {
namespace {

// Returns whether this machine has an NVIDIA GPU that the process was meant to use. A GPU that is bound to the driver
// but has no device file does not count, because it was kept out of this container on purpose.
bool hasNvidiaHardware() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (fs::exists("/dev/nvidiactl", ignored)) return true;
  for (const fs::directory_entry& entry : fs::directory_iterator("/sys/bus/pci/devices", ignored)) {
    std::string vendor;
    std::string kind;
    std::ifstream(entry.path() / "vendor") >> vendor;
    std::ifstream(entry.path() / "class") >> kind;
    const bool bound = fs::read_symlink(entry.path() / "driver", ignored).filename() == "nvidia";
    if (vendor == "0x10de" && kind.starts_with("0x03") && !bound) return true;
  }
  return false;
}

int deviceCount() {
  int count = 0;
  checkCuda(cudaGetDeviceCount(&count), "count the GPUs");
  return count;
}

cudaDeviceProp propertiesOf(int ordinal) {
  cudaDeviceProp properties{};
  checkCuda(cudaGetDeviceProperties(&properties, ordinal), "read a GPU's properties");
  return properties;
}

std::string uuidOf(const cudaDeviceProp& properties) {
  std::string text;
  for (const char byte : properties.uuid.bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

DeviceInfo describe(int ordinal) {
  const cudaDeviceProp gpu = propertiesOf(ordinal);
  const int64_t busId = int64_t{gpu.pciDomainID} << 20 | gpu.pciBusID << 12 | gpu.pciDeviceID << 4;
  return {.backend = Backend::cuda,
          .ordinal = ordinal,
          .uuid = uuidOf(gpu),
          .busId = busId,
          .multiprocessors = gpu.multiProcessorCount};
}

std::map<int, std::string> findUnreachableGpus(int ordinal) {
  std::map<int, std::string> unreachable;
  for (int other = 0, count = deviceCount(); other < count; ++other) {
    int reaches = 1;
    if (other != ordinal) checkCuda(cudaDeviceCanAccessPeer(&reaches, ordinal, other), "query peer access");
    if (reaches == 0) unreachable[other] = uuidOf(propertiesOf(other));
  }
  return unreachable;
}

bool hasContext(int ordinal) {
  CUdevice device = 0;
  unsigned flags = 0;
  int isActive = 0;
  TUTTI_DRIVER(cuDeviceGet)(&device, ordinal);
  TUTTI_DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &isActive);
  return isActive != 0;
}

// Returns a pointer attribute, or zero if the driver does not know the buffer. It uses cuPointerGetAttributes because
// the singular cuPointerGetAttribute fails for such a buffer, and compute-sanitizer reports that failure.
template <class T>
T attributeOf(const void* buffer, CUpointer_attribute attribute) {
  T value{};
  void* answer = static_cast<void*>(&value);
  TUTTI_DRIVER(cuPointerGetAttributes)(1U, &attribute, &answer, reinterpret_cast<CUdeviceptr>(buffer));
  return value;
}

// Returns the whole allocation that holds `buffer`, or an empty span if the driver knows of none.
std::span<std::byte> allocationAround(const void* buffer) {
  return {attributeOf<std::byte*>(buffer, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR),
          attributeOf<size_t>(buffer, CU_POINTER_ATTRIBUTE_RANGE_SIZE)};
}

// Returns the number of bytes from `buffer` to the end of its allocation, or SIZE_MAX if that is unknown.
size_t bytesAfter(const void* buffer) {
  const std::span<std::byte> all = allocationAround(buffer);
  return all.empty() ? SIZE_MAX : all.data() + all.size() - static_cast<const std::byte*>(buffer);
}

// What ExportedMemory::handle holds: the one or the other.
struct GpuHandle {
  std::vector<vmm::Range::ExportedPiece> pieces;
  std::optional<legacy_ipc::Handle> legacy;

  friend auto wireFields(GpuHandle& self) { return std::tie(self.pieces, self.legacy); }
};

// Tutti's own memory is from cuMemCreate where the GPU has that, and otherwise from cudaMalloc.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal)
      : ordinal_(ordinal),
        info_(describe(ordinal)),
        unreachable_(findUnreachableGpus(ordinal)),
        hasVmm_(vmm::isSupported(ordinal)) {}

  const DeviceInfo& info() const override { return info_; }
  void adoptThread() const override { checkCuda(cudaSetDevice(ordinal_), "select a CUDA device"); }
  void whileCurrent(const std::function<void()>& step) const override {
    const SetupScope scope(ordinal_);
    step();
  }
  void awaitAllWork() const override { whileCurrent(waitForDevice); }
  bool releaseDropped(Urgency urgency) const noexcept override { return releaseIfIdle(urgency); }

  Memory allocate(size_t bytes) const override {
    const SetupScope scope(ordinal_);
    Memory memory = hasVmm_ ? adopt(vmm::Range::create(ordinal_, bytes)) : legacy_ipc::allocate(ordinal_, bytes);
    clear({memory.get(), bytes});
    return memory;
  }

  Memory allocateOn(const DeviceInfo& other, size_t bytes) const override {
    const SetupScope scope(ordinal_);
    for (int ordinal = 0, count = hasVmm_ ? deviceCount() : 0; ordinal < count; ++ordinal) {
      if (unreachable_.contains(ordinal) || uuidOf(propertiesOf(ordinal)) != other.uuid) continue;
      const std::shared_ptr<vmm::Range> range = vmm::Range::create(ordinal, bytes);
      Memory memory = adopt(range);
      // A NIC reads it through the GPU that holds it. This makes no context there.
      vmm::grantAccess(range->memory(), ordinal);
      clear({memory.get(), bytes});
      return memory;
    }
    return nullptr;
  }

  std::pair<Memory, ExportedMemory> allocateExported(size_t bytes) const override {
    const SetupScope scope(ordinal_);
    const Memory memory = allocate(bytes);
    if (hasVmm_) return {memory, exportMemory(findAllocation({memory.get(), bytes}))};
    const legacy_ipc::Leased leased = legacy_ipc::exportWithLease(memory);
    return {leased.memory, {wire::encode(GpuHandle{.legacy = leased.handle}), leased.offer}};
  }

  Memory allocateForUser(size_t bytes) const override {
    const SetupScope scope(ordinal_);
    if (!hasVmm_) {
      return {legacy_ipc::allocateRaw(ordinal_, bytes),
              [ordinal = ordinal_](std::byte* data) { cleanUpOn(ordinal, [data] { cudaFree(data); }); }};
    }
    const std::shared_ptr<vmm::Range> range = vmm::Range::create(ordinal_, bytes);
    vmm::grantAccess(range->memory(), ordinal_);
    grantToOtherGpus(range->memory());
    return {range->memory().data(), [ordinal = ordinal_, range](std::byte*) {
              cleanUpOn(ordinal, [&] {
                waitForDevice();
                range->unmap();
              });
            }};
  }

  void writeWords(std::byte* destination, std::span<const uint64_t> words) const override {
    write(destination, std::as_bytes(words));
  }

  void write(std::byte* destination, std::span<const std::byte> source) const override {
    const SetupScope scope(ordinal_);
    checkCuda(cudaMemcpyAsync(destination, source.data(), source.size(), cudaMemcpyHostToDevice, setupStream()),
              "copy to the GPU");
    checkCuda(cudaStreamSynchronize(setupStream()), "copy to the GPU");
  }

  void read(std::span<std::byte> destination, const std::byte* source) const override {
    const SetupScope scope(ordinal_);
    checkCuda(cudaMemcpyAsync(destination.data(), source, destination.size(), cudaMemcpyDeviceToHost, setupStream()),
              "copy from the GPU");
    checkCuda(cudaStreamSynchronize(setupStream()), "copy from the GPU");
  }

  size_t pageBytes() const override {
    const SetupScope scope(ordinal_);
    return hasVmm_ ? vmm::granularity(ordinal_) : 2 * kMiB;
  }

  bool canDropPages(const std::byte* memory) const override { return rangeAt(memory) != nullptr; }

  void dropPages(std::span<std::byte> memory) const override {
    const SetupScope scope(ordinal_);
    rangeAt(memory.data())->dropPieces();
  }

  void restorePages(std::span<std::byte> memory) const override {
    const SetupScope scope(ordinal_);
    const std::shared_ptr<vmm::Range> range = rangeAt(memory.data());
    range->mapNewPiece(ordinal_);
    vmm::grantAccess(range->memory(), ordinal_);
    clear(memory);
  }

  void importPages(std::byte* memory, const std::string& handle, const WaitLimit& limit) const override {
    const SetupScope scope(ordinal_);
    const std::shared_ptr<vmm::Range> range = rangeAt(memory);
    range->mapImported(wire::decode<GpuHandle>(handle).pieces, limit);
    vmm::grantAccess(range->memory(), ordinal_);
  }

  Memory pin(const Memory& host, size_t bytes) const override {
    const SetupScope scope(ordinal_);
    // Before Linux 5.9, a fork would make private pages copy-on-write, and our next store would go to a copy that the
    // GPU does not see. Shared pages are not at risk, and refuse this.
    madvise(host.get(), bytes, MADV_WIPEONFORK);
    checkCuda(cudaHostRegister(host.get(), bytes, cudaHostRegisterPortable | cudaHostRegisterMapped),
              fmt::format("pin {} bytes of host memory", bytes));
    const Memory pinned = releasedWhenIdle(ordinal_, host.get(), [host] { cudaHostUnregister(host.get()); });
    void* mapped = nullptr;
    checkCuda(cudaHostGetDevicePointer(&mapped, host.get(), 0), "map host memory into the GPU");
    return {pinned, static_cast<std::byte*>(mapped)};
  }

  Allocation findAllocation(std::span<const std::byte> buffer) const override {
    const SetupScope scope(ordinal_);
    const std::byte* const first = buffer.data();
    if (attributeOf<unsigned>(first, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) != CU_MEMORYTYPE_DEVICE ||
        attributeOf<int>(first, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) != ordinal_ ||
        attributeOf<uint64_t>(first, CU_POINTER_ATTRIBUTE_IS_MANAGED) != 0 ||
        attributeOf<CUmemoryPool>(first, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) != nullptr) {
      throw Error(ncclInvalidUsage,
                  fmt::format("It is not from cudaMalloc, cuMemCreate or ncclMemAlloc on GPU {}.", ordinal_));
    }
    const auto id = attributeOf<uint64_t>(first, CU_POINTER_ATTRIBUTE_BUFFER_ID);
    if (!hasVmm_ || attributeOf<uint64_t>(first, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) != 0)
      return {.memory = allocationAround(first), .usesLegacyIpc = true, .id = id};
    return {.memory = vmm::piecesAround(buffer, ordinal_), .id = id};
  }

  ExportedMemory exportMemory(const Allocation& allocation) const override {
    const SetupScope scope(ordinal_);
    if (allocation.usesLegacyIpc)
      return {wire::encode(GpuHandle{.legacy = legacy_ipc::exportMemory(allocation.memory.data())})};
    const auto offers = std::make_shared<std::deque<DescriptorOffer>>();
    return {wire::encode(GpuHandle{.pieces = vmm::exportPieces(allocation.memory, *offers)}), offers};
  }

  Memory importMemory(const std::string& encoded, const WaitLimit& limit) const override {
    const SetupScope scope(ordinal_);
    const auto handle = wire::decode<GpuHandle>(encoded);
    if (handle.legacy) return legacy_ipc::importMemory(ordinal_, *handle.legacy, limit);
    return adopt(vmm::Range::import(handle.pieces, limit));
  }

  bool lacksPeerAccess(const DeviceInfo& other) const override {
    return std::ranges::any_of(unreachable_, [&](const auto& each) { return each.second == other.uuid; });
  }

  void enablePeerAccess(int owner) const override {
    const SetupScope scope(ordinal_);
    const cudaError_t status = cudaDeviceEnablePeerAccess(owner, 0);
    if (status == cudaErrorPeerAccessAlreadyEnabled) {
      cudaGetLastError();
    } else {
      checkCuda(status, fmt::format("give GPU {} access to GPU {}", ordinal_, owner));
    }
  }

  void grantAccess(std::span<const std::byte> memory, int user) const override {
    if (user == ordinal_ || !hasVmm_) return;
    const SetupScope scope(ordinal_);
    vmm::grantAccess(vmm::piecesAround(memory, ordinal_), user);
  }

  std::string findFault(const void* buffer, size_t bytes) const override {
    const SetupScope scope(ordinal_);
    cudaPointerAttributes found{};
    checkCuda(cudaPointerGetAttributes(&found, buffer), "look a pointer up");
    if (found.type == cudaMemoryTypeUnregistered) return "is a host pointer, but the back end is cuda";
    if (found.type == cudaMemoryTypeDevice && found.device != ordinal_) {
      return fmt::format("is on GPU {}, but the communicator is on GPU {}", found.device, ordinal_);
    }
    const size_t available = bytesAfter(buffer);
    return available < bytes ? fmt::format("holds {} bytes, but the call needs {}", available, bytes) : "";
  }

 private:
  Memory adopt(const std::shared_ptr<vmm::Range>& range) const {
    Memory memory = releasedWhenIdle(ordinal_, range->memory().data(), [this, range] {
      {
        const std::scoped_lock lock(rangesMutex_);
        ranges_.erase(range->memory().data());
      }
      range->unmap();
    });
    vmm::grantAccess(range->memory(), ordinal_);
    const std::scoped_lock lock(rangesMutex_);
    ranges_[memory.get()] = range;
    return memory;
  }

  std::shared_ptr<vmm::Range> rangeAt(const std::byte* memory) const {
    const std::scoped_lock lock(rangesMutex_);
    const auto found = ranges_.find(memory);
    return found != ranges_.end() ? found->second : nullptr;
  }

  void clear(std::span<std::byte> memory) const {
    checkCuda(cudaMemsetAsync(memory.data(), 0, memory.size(), setupStream()), "clear GPU memory");
    checkCuda(cudaStreamSynchronize(setupStream()), "clear GPU memory");
  }

  // Peer access does not cover memory of cuMemCreate, so the GPUs that the application uses are given access at once.
  void grantToOtherGpus(std::span<const std::byte> memory) const {
    for (int user = 0, count = deviceCount(); user < count; ++user) {
      try {
        if (user != ordinal_ && !unreachable_.contains(user) && hasContext(user)) vmm::grantAccess(memory, user);
      } catch (const Error& error) {
        logInfo(Subsystem::alloc, "{}", error.what());
      }
    }
  }

  // Returns the stream for clearing and copying memory during set-up. All communicators of the GPU share it, because
  // each further stream may land on the same hardware queue as a kernel that is waiting for a peer.
  cudaStream_t setupStream() const {
    std::call_once(streamCreated_, [this] { setupStream_ = makeUrgentStream(); });
    return setupStream_.get();
  }

  int ordinal_;
  DeviceInfo info_;
  std::map<int, std::string> unreachable_;  // The UUIDs of the visible GPUs that this one cannot address, by ordinal.
  bool hasVmm_;
  mutable std::once_flag streamCreated_;
  mutable CudaStream setupStream_;
  mutable std::mutex rangesMutex_;
  mutable std::map<const std::byte*, std::shared_ptr<vmm::Range>> ranges_;  // Those that adopt() has, by address.
};

struct OpenDevices {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Device>> byOrdinal;
};

}  // namespace

int countCudaDevices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count;
  if (status == cudaErrorNoDevice || !hasNvidiaHardware()) return 0;
  throw Error(ncclUnhandledCudaError,
              fmt::format("This machine has an NVIDIA GPU, but CUDA cannot use it: {}. Repair the driver, or set "
                          "TUTTI_BACKEND=host to run on the CPU.",
                          cudaGetErrorString(status)));
}

std::string gpuModel(int ordinal) { return propertiesOf(ordinal).name; }

std::shared_ptr<Device> openCudaDevice(int ordinal) {
  if (ordinal == kCurrentDevice) ordinal = currentDevice();
  if (ordinal >= deviceCount()) {
    throw Error(ncclInvalidArgument,
                fmt::format("There is no CUDA device {}: this process sees {}.", ordinal, deviceCount()));
  }
  auto& devices = processWide<OpenDevices>();
  const std::scoped_lock lock(devices.mutex);
  std::shared_ptr<Device>& device = devices.byOrdinal[ordinal];
  if (!device) device = std::make_shared<CudaDevice>(ordinal);
  return device;
}

}  // namespace tutti
