// The GPU checks of `tutti doctor`. They ask NVML and the CUDA driver about the driver's version, the health of each
// GPU, peer access, NVLinks and Fabric Manager.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "base/text.h"
#include "device/driver_library.h"
#include "topo/gpu_driver.h"
#include "topo/nvml.h"
#include "tutti/doctor/examine.h"
#include "tutti/doctor/pci_tree.h"

namespace tutti::doctor {
namespace {

namespace nvml = topo::nvml;

enum CudaStatus { kCudaStub = 34, kCudaNoDevice = 100, kCudaNotReady = 802, kCudaMismatch = 803 };

struct NvmlGpu {
  unsigned index;
  nvml::Device device;
  std::string model;
  int activeLinks = 0;
  std::vector<unsigned> inactiveLinks;
};

// Returns the number from "Fabric Manager version is : 535.161.08", or nothing if the program is not installed.
std::string fabricManagerVersion() {
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen("nv-fabricmanager --version 2>/dev/null", "re"), pclose);
  std::array<char, 256> line{};
  if (!output || std::fgets(line.data(), line.size(), output.get()) == nullptr) return "";
  const std::vector<std::string_view> parts = split(line.data(), ':');
  return std::string(parts.size() == 2 && parts[0].ends_with("version is") ? parts[1] : "");
}

class GpuExamination {
 public:
  explicit GpuExamination(NodeFacts& facts)
      : facts_(facts), nvmlStatus_(nvml_.status("nvmlInit_v2")), cudaStatus_(cuda_.status("cuInit", 0U)) {}

  void run() {
    if (!checkDriver()) return;
    findGpus();
    checkCount();
    for (const NvmlGpu& gpu : gpus_) checkHealth(gpu);
    checkPeerAccess();
    checkNvLinks();
    checkFabric();
  }

 private:
  // Returns whether there is a driver to ask.
  bool checkDriver() {
    const char* reload = "Reboot, or reload the nvidia modules, so that they are of the libraries' version.";
    if (nvmlStatus_ == nvml::kVersionMismatch || cudaStatus_ == kCudaMismatch) {
      facts_.add(Grade::fail, "driver", "The driver's libraries and its kernel module differ in version.", reload);
      return false;
    }
    const bool lacksCuda = cudaStatus_ == DriverLibrary::kMissing || cudaStatus_ == kCudaStub;
    if (nvmlStatus_ != 0 && (lacksCuda || cudaStatus_ == kCudaNoDevice)) {
      const size_t onBus = nvidiaDevices(facts_.sysfs, kDisplayClass).size();
      if (onBus == 0) {
        facts_.add(Grade::skip, "driver", "There is no NVIDIA GPU and no driver.");
      } else {
        facts_.add(Grade::fail, "driver",
                   fmt::format("The PCI bus has {}, but no driver answers.", counted(onBus, "NVIDIA GPU")),
                   "Install NVIDIA's driver and load it. Start a container with --gpus all.");
      }
      return false;
    }
    std::array<char, 80> version{};
    nvml_.call("nvmlSystemGetDriverVersion", version.data(), static_cast<unsigned>(version.size() - 1));
    facts_.traits["the driver"] = driver_ = version.data();
    int cuda = 0;
    cuda_.call("cuDriverGetVersion", &cuda);
    const std::string title = "Driver " + (driver_.empty() ? "of unknown version" : driver_);
    if (lacksCuda) {
      facts_.add(Grade::fail, "driver", title + " answers, but libcuda.so.1 is missing or a stub.",
                 "Take CUDA's stubs folder out of LD_LIBRARY_PATH. Give a container the compute capability, by "
                 "NVIDIA_DRIVER_CAPABILITIES=compute,utility.");
    } else if (cudaStatus_ != 0 && cudaStatus_ != kCudaNoDevice && cudaStatus_ != kCudaNotReady) {
      facts_.add(Grade::fail, "driver", fmt::format("{} answers, but cuInit gives error {}.", title, cudaStatus_),
                 "See that the module nvidia_uvm is loaded and /dev/nvidia-uvm is there, and look at dmesg.");
    } else {
      facts_.add(Grade::pass, "driver", fmt::format("{}, for CUDA {}.{}.", title, cuda / 1000, cuda % 1000 / 10));
    }
    return true;
  }

  void findGpus() {
    unsigned count = 0;
    if (nvmlStatus_ == 0) nvml_.call("nvmlDeviceGetCount_v2", &count);
    for (unsigned index = 0; index < count; ++index) {
      NvmlGpu gpu{index};
      const int status = nvml_.status("nvmlDeviceGetHandleByIndex_v2", index, &gpu.device);
      if (status == nvml::kGpuIsLost) {
        facts_.add(Grade::fail, "gpus", fmt::format("GPU {} has fallen off the bus.", index),
                   "Reboot. If it happens again, check the GPU's power, cooling and seating.");
      }
      if (status != 0) continue;  // A container's cgroup may deny access to some of the GPUs that were counted.
      std::array<char, 96> model{};
      nvml_.call("nvmlDeviceGetName", gpu.device, model.data(), static_cast<unsigned>(model.size() - 1));
      gpu.model = model.data();
      for (unsigned link = 0; link < nvml::kMaxLinks; ++link) {
        int isActive = 0;
        if (!nvml_.call("nvmlDeviceGetNvLinkState", gpu.device, link, &isActive)) continue;
        if (isActive == 0) gpu.inactiveLinks.push_back(link);
        gpu.activeLinks += isActive != 0 ? 1 : 0;
      }
      gpus_.push_back(std::move(gpu));
    }
  }

  void checkCount() {
    if (cudaStatus_ == 0) {
      for (const topo::DriverGpu& found : topo::askGpuDriver().value_or(std::vector<topo::DriverGpu>())) {
        if (!found.gpu.hidden) facts_.gpus.push_back(found.pci.busId);
      }
      constexpr int kDmaBufSupported = 124;
      int supported = 0;
      facts_.hasDmaBuf = cuda_.call("cuDeviceGetAttribute", &supported, kDmaBufSupported, 0) && supported != 0;
    }
    std::map<std::string, int> models;
    for (const NvmlGpu& gpu : gpus_) ++models[gpu.model];
    std::string list;
    for (const auto& [model, count] : models) list += fmt::format("{}{} x {}", list.empty() ? "" : ", ", count, model);
    if (list.empty()) list = counted(facts_.gpus.size(), "GPU");
    facts_.traits["the GPUs"] = list;
    if (cudaStatus_ == kCudaNoDevice) {
      facts_.add(Grade::warn, "gpus", list + ", but CUDA sees none.",
                 "Check CUDA_VISIBLE_DEVICES, and that the job asked its scheduler for GPUs.");
    } else if (models.size() > 1) {
      facts_.add(Grade::warn, "gpus", list + ": the slowest sets the pace.",
                 "Choose GPUs of one model with CUDA_VISIBLE_DEVICES.");
    } else {
      const bool hidesSome = cudaStatus_ == 0 && facts_.gpus.size() < gpus_.size();
      facts_.add(Grade::pass, "gpus",
                 list + (hidesSome ? fmt::format(", of which this process may use {}.", facts_.gpus.size()) : "."));
    }
  }

  void checkHealth(const NvmlGpu& gpu) {
    const auto report = [&](Grade grade, const std::string& what, const char* remedy) {
      facts_.add(grade, "gpus", fmt::format("GPU {} {}.", gpu.index, what), remedy);
    };
    constexpr int kUncorrected = 1;
    constexpr int kSinceDriverLoad = 0;
    unsigned long long errors = 0;
    if (nvml_.call("nvmlDeviceGetTotalEccErrors", gpu.device, kUncorrected, kSinceDriverLoad, &errors) && errors) {
      report(Grade::fail, "has had " + counted(errors, "uncorrected memory error"),
             "Drain the node and reset the GPU. Replace it if `nvidia-smi -q -d ROW_REMAPPER` shows a failure.");
    }
    constexpr unsigned long long kHardwareSlowdown = 0x8;
    unsigned long long reasons = 0;
    nvml_.call("nvmlDeviceGetCurrentClocksThrottleReasons", gpu.device, &reasons);
    if ((reasons & kHardwareSlowdown) != 0) {
      report(Grade::warn, "is slowed by its hardware", "Check its cooling and power: nvidia-smi -q -d PERFORMANCE.");
    }
    unsigned isMig = 0;
    unsigned pending = 0;
    if (nvml_.call("nvmlDeviceGetMigMode", gpu.device, &isMig, &pending) && isMig != 0) {
      report(Grade::warn, "is in MIG mode, which rules out peer access",
             "Give collective jobs whole GPUs: nvidia-smi -mig 0.");
    }
  }

  void checkPeerAccess() {
    const int count = static_cast<int>(facts_.gpus.size());
    if (count < 2) return facts_.add(Grade::skip, "peer-access", "It takes two GPUs.");
    std::vector<int> devices(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) cuda_.call("cuDeviceGet", &devices[ordinal], ordinal);
    const auto reaches = [&](int from, int to) {
      int can = 0;
      return cuda_.call("cuDeviceCanAccessPeer", &can, devices[from], devices[to]) && can != 0;
    };
    std::vector<std::string> pairsWithoutAccess;
    for (int a = 0; a < count; ++a) {
      for (int b = a + 1; b < count; ++b) {
        if (!reaches(a, b) || !reaches(b, a)) pairsWithoutAccess.push_back(fmt::format("{}-{}", a, b));
      }
    }
    if (pairsWithoutAccess.empty())
      return facts_.add(Grade::pass, "peer-access", "Every GPU can map every other's memory.");
    facts_.add(
        Grade::warn, "peer-access",
        fmt::format("These CUDA devices must talk through host memory: {}.", fmt::join(pairsWithoutAccess, ", ")),
        "`nvidia-smi topo -p2p r` gives the reason. GeForce cards and some virtual machines have no peer "
        "access.");
  }

  // A GPU may have NVLinks that are not wired to anything, so an inactive link is no fault in itself. Each GPU is
  // compared with the one of the same model that has the most active links.
  void checkNvLinks() {
    const char* remedy =
        "Look at `nvidia-smi nvlink -s` and for Xid errors in dmesg. Reset the GPUs, and reseat or replace the board "
        "or bridge if the links stay down.";
    const size_t before = facts_.findings.size();
    int most = 0;
    bool hasInactive = false;
    for (const NvmlGpu& gpu : gpus_) {
      int best = 0;
      for (const NvmlGpu& other : gpus_) best = std::max(best, other.model == gpu.model ? other.activeLinks : 0);
      most = std::max(most, best);
      hasInactive = hasInactive || !gpu.inactiveLinks.empty();
      if (gpu.activeLinks == best) continue;
      facts_.add(Grade::fail, "nvlink",
                 fmt::format("GPU {} has {} active NVLinks where others have {}. Inactive: {}.", gpu.index,
                             gpu.activeLinks, best, fmt::join(gpu.inactiveLinks, ", ")),
                 remedy);
    }
    if (facts_.findings.size() > before) return;
    facts_.traits["the active NVLinks of a GPU"] = std::to_string(most);
    if (hasInactive && gpus_.size() > 1) {
      facts_.add(Grade::warn, "nvlink",
                 fmt::format("Each GPU has {} active NVLinks and {} inactive.", most, gpus_[0].inactiveLinks.size()),
                 fmt::format("That is normal for PCIe cards without all their bridges. Otherwise: {}", remedy));
    } else if (most == 0) {
      facts_.add(Grade::skip, "nvlink", "No NVLink is in use.");
    } else {
      facts_.add(Grade::pass, "nvlink", fmt::format("{} NVLinks a GPU are active.", most));
    }
  }

  // From Hopper on, each GPU reports whether it has joined the NVSwitch fabric. On older GPUs the only sign that it has
  // not is that cuInit fails with "not ready".
  void checkFabric() {
    std::vector<unsigned> notJoined;
    bool isNeeded = cudaStatus_ == kCudaNotReady || !nvidiaDevices(facts_.sysfs, kSwitchClass).empty();
    for (const NvmlGpu& gpu : gpus_) {
      nvml::FabricInfo info{};
      nvml_.call("nvmlDeviceGetGpuFabricInfo", gpu.device, &info);
      if (info.state == nvml::kFabricNotSupported) continue;
      isNeeded = true;
      if (info.state != nvml::kFabricCompleted || info.status != 0) notJoined.push_back(gpu.index);
    }
    if (!isNeeded) return facts_.add(Grade::skip, "fabric-manager", "No NVSwitch is in sight.");

    const std::string version = fabricManagerVersion();
    const bool differs = !version.empty() && !driver_.empty() && version != driver_;
    const std::string mismatch = fmt::format("Fabric Manager is {} and the driver {}.", version, driver_);
    const std::string remedy = fmt::format(
        "Install the nvidia-fabricmanager of exactly the driver's version, {}, and run `systemctl enable "
        "--now nvidia-fabricmanager`. Its log is /var/log/fabricmanager.log.",
        driver_);
    if (cudaStatus_ == kCudaNotReady || !notJoined.empty()) {
      const std::string text =
          notJoined.empty() ? "CUDA does not start until the NVSwitches are set up (error 802)."
                            : fmt::format("GPU {} did not join the NVSwitch fabric.", fmt::join(notJoined, ", "));
      const bool isHarmless = cudaStatus_ == 0 && gpus_.size() == 1;
      facts_.add(isHarmless ? Grade::warn : Grade::fail, "fabric-manager", differs ? text + " " + mismatch : text,
                 remedy);
    } else if (differs) {
      facts_.add(Grade::warn, "fabric-manager", mismatch + " The fabric is up, but will not start again.", remedy);
    } else if (cudaStatus_ == 0) {
      facts_.add(Grade::pass, "fabric-manager",
                 "The NVSwitch fabric is up. " + (version.empty() ? "Fabric Manager's version cannot be seen from here."
                                                                  : "Fabric Manager is " + version + "."));
    }
  }

  NodeFacts& facts_;
  const DriverLibrary& nvml_ = nvmlLibrary();
  const DriverLibrary& cuda_ = cudaDriver();
  int nvmlStatus_;
  int cudaStatus_;
  std::string driver_;
  std::vector<NvmlGpu> gpus_;
};

}  // namespace

void examineGpus(NodeFacts& facts) { GpuExamination(facts).run(); }

}  // namespace tutti::doctor
