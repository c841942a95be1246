#include "device/cuda_device.h"

#include <sys/mman.h>

#include <cuda.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "base/arithmetic.h"
#include "base/fork.h"
#include "device/cuda.h"
#include "device/cuda_release.h"
#include "device/driver_library.h"

namespace tutti {
namespace {

// The driver packs smaller allocations into blocks of this size, and an IPC handle maps a whole block. Rounding our
// allocations up to it keeps a peer from mapping anything else with them.
constexpr size_t kAllocationUnit = 2 * kMiB;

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
  DeviceInfo info{.backend = Backend::cuda,
                  .ordinal = ordinal,
                  .uuid = uuidOf(gpu),
                  .busId = busId,
                  .multiprocessors = gpu.multiProcessorCount};
  for (int other = 0, count = deviceCount(); other < count; ++other) {
    int reaches = 0;
    if (other != ordinal) checkCuda(cudaDeviceCanAccessPeer(&reaches, ordinal, other), "query peer access");
    if (reaches != 0) info.reachable.push_back(uuidOf(propertiesOf(other)));
  }
  return info;
}

// Returns a pointer attribute, or zero if the driver does not know the buffer. It uses cuPointerGetAttributes because
// the singular cuPointerGetAttribute fails for such a buffer, and compute-sanitizer reports that failure.
template <class T>
T attributeOf(const void* buffer, CUpointer_attribute attribute) {
  static const auto ask = reinterpret_cast<decltype(&cuPointerGetAttributes)>(driverFunction("cuPointerGetAttributes"));
  T value{};
  void* answer = static_cast<void*>(&value);
  if (ask != nullptr) ask(1, &attribute, &answer, reinterpret_cast<CUdeviceptr>(buffer));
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

std::string ipcHandleOf(void* base, std::string_view action) {
  cudaIpcMemHandle_t handle{};
  checkCuda(cudaIpcGetMemHandle(&handle, base), action);
  return {handle.reserved, sizeof handle.reserved};
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal), info_(describe(ordinal)) {}

  const DeviceInfo& info() const override { return info_; }
  void adoptThread() const override { checkCuda(cudaSetDevice(ordinal_), "select a CUDA device"); }
  void releaseDropped() const noexcept override { releaseIfIdle(); }

  Memory allocate(size_t bytes) const override {
    const SetupScope scope(ordinal_);
    void* data = rawAllocate(roundUp(bytes, kAllocationUnit));
    Memory memory = releasedWhenIdle(ordinal_, data, [data] { cudaFree(data); });
    checkCuda(cudaMemsetAsync(data, 0, bytes, setupStream()), "clear GPU memory");
    checkCuda(cudaStreamSynchronize(setupStream()), "clear GPU memory");
    return memory;
  }

  Memory allocateForUser(size_t bytes) const override {
    const SetupScope scope(ordinal_);
    return {static_cast<std::byte*>(rawAllocate(bytes)), [](std::byte* data) { cudaFree(data); }};
  }

  void write(std::byte* destination, std::span<const std::byte> source) const override {
    const SetupScope scope(ordinal_);
    checkCuda(cudaMemcpyAsync(destination, source.data(), source.size(), cudaMemcpyHostToDevice, setupStream()),
              "copy to the GPU");
    checkCuda(cudaStreamSynchronize(setupStream()), "copy to the GPU");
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

  void reach(int ordinal) const override {
    if (ordinal == ordinal_) return;
    const SetupScope scope(ordinal_);
    const cudaError_t status = cudaDeviceEnablePeerAccess(ordinal, 0);
    if (status == cudaErrorPeerAccessAlreadyEnabled) {
      cudaGetLastError();
    } else {
      checkCuda(status, fmt::format("give GPU {} access to GPU {} (NCCL_P2P_DISABLE=1 avoids it)", ordinal_, ordinal));
    }
  }

  std::string exportMemory(const Memory& memory) const override {
    const SetupScope scope(ordinal_);
    return ipcHandleOf(memory.get(), "export GPU memory (NCCL_P2P_DISABLE=1 avoids it)");
  }

  Memory importMemory(const std::string& exported) const override {
    const SetupScope scope(ordinal_);
    cudaIpcMemHandle_t handle{};
    exported.copy(handle.reserved, sizeof handle.reserved);
    void* data = nullptr;
    checkCuda(cudaIpcOpenMemHandle(&data, handle, cudaIpcMemLazyEnablePeerAccess),
              "map a peer's GPU memory (NCCL_P2P_DISABLE=1 avoids it)");
    return releasedWhenIdle(ordinal_, data, [data] { cudaIpcCloseMemHandle(data); });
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
  void* rawAllocate(size_t bytes) const {
    void* data = nullptr;
    const cudaError_t status = cudaMalloc(&data, bytes);
    std::string action = fmt::format("allocate {} bytes on GPU {}", bytes, ordinal_);
    size_t left = 0;
    size_t total = 0;
    if (status == cudaErrorMemoryAllocation && cudaMemGetInfo(&left, &total) == cudaSuccess)
      action += fmt::format(", where {} of its {} bytes are free", left, total);
    checkCuda(status, action);
    return data;
  }

  // Returns the stream for clearing and copying memory during set-up. All communicators of the GPU share it, because
  // each further stream may land on the same hardware queue as a kernel that is waiting for a peer.
  cudaStream_t setupStream() const {
    std::call_once(streamCreated_, [this] { setupStream_ = makeUrgentStream(); });
    return setupStream_.get();
  }

  int ordinal_;
  DeviceInfo info_;
  mutable std::once_flag streamCreated_;
  mutable CudaStream setupStream_;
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

IpcAllocation findIpcAllocationOnGpu(int ordinal, const void* buffer) {
  const SetupScope scope(ordinal);
  // A thread that has not used CUDA has no current context, which the driver API needs. cudaSetDevice gives it one.
  checkCuda(cudaSetDevice(ordinal), "select a CUDA device");
  const std::span<std::byte> all = allocationAround(buffer);
  if (all.empty() || attributeOf<uint64_t>(buffer, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) == 0 ||
      attributeOf<int>(buffer, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) != ordinal)
    throw Error(ncclInvalidUsage, fmt::format("It is not from cudaMalloc or ncclMemAlloc on GPU {}.", ordinal));
  return {.base = all.data(), .bytes = all.size(), .handle = ipcHandleOf(all.data(), "export it")};
}

std::shared_ptr<Device> openCudaDevice(int ordinal) {
  if (ordinal == kCurrentDevice) checkCuda(cudaGetDevice(&ordinal), "read the current CUDA device");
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
