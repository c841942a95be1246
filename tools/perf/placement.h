// Which device each rank runs on, and the settings that ranks need when they share a GPU.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include "perf/device.h"
#include "perf/options.h"
#include "perf/peers.h"

namespace tutti::perf {

// The ranks of a machine are dealt round its GPUs, from NCCL_TESTS_DEVICE up. The host counts as one device.
class Placement {
 public:
  // All peers make theirs together. Fails if this machine cannot run `library` as the options ask.
  Placement(const Library& library, const Options& options, Peers& peers);

  Backend backend() const { return backend_; }
  int machines() const { return machines_; }
  // Whether any GPU of the job has more than one rank.
  bool sharesGpus() const { return backend_ == Backend::cuda && ranks_ > devicesOfJob_; }
  // The fewest multiprocessors that any rank of the job has to itself.
  int multiprocessorsPerRank() const { return multiprocessorsPerRank_; }
  // The ranks on the device of `rank`, with itself. Here and below, `rank` is one of this process.
  int ranksOnDeviceOf(int rank) const { return (localRanks_ - deviceOf(rank) + devices_ - 1) / devices_; }
  std::unique_ptr<Device> makeDevice(int rank) const;
  // A sentence for a header, such as "4 ranks share 1 GPU".
  std::string describe() const;

 private:
  int deviceOf(int rank) const { return (rank - ranksElsewhereBefore_) % devices_; }

  Backend backend_;
  int ranks_;
  int machines_ = 1;
  int devicesOfJob_ = 0;
  int multiprocessorsPerRank_ = std::numeric_limits<int>::max();

  // These are about the devices that this process sees, and the ranks that are dealt round them.
  int firstGpu_ = 0;
  int devices_ = 1;
  int localRanks_ = 0;
  int ranksElsewhereBefore_ = 0;
};

// Gives each stream a hardware queue of its own. With CUDA's default of 8, a rank's kernel can be queued behind one
// that waits for it. Must come before the process's first CUDA call.
void reserveHardwareQueues();

// Sets, unless the user has, the variables without which NCCL refuses or hangs on a shared GPU. Returns them as
// "NAME=value ...", or nothing if no GPU is shared. Fails if `nccl` is too old to share one.
std::string prepareNcclToShareGpus(const Library& nccl, const Placement& placement);

// How to get an NCCL that can share a GPU. The search path also finds the newer C++ runtime that it may need.
inline constexpr std::string_view kNcclAdvice =
    "Install NCCL 2.30 or later, for example by `micromamba create -p ./nccl -c conda-forge nccl`, and run with "
    "LD_LIBRARY_PATH=./nccl/lib and --lib ./nccl/lib/libnccl.so.2.";

}  // namespace tutti::perf
