// Decides whether the NICs read and write GPU memory themselves (GPUDirect RDMA), and registers slots for them.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "device/device.h"
#include "transport/net/ib/hca.h"
#include "transport/net/ib/options.h"

namespace tutti::ib {

// The properties of a GPU that GPUDirect RDMA depends on.
struct Gpu {
  int generation;     // The major compute capability: 8 is Ampere and 9 is Hopper.
  bool ordersWrites;  // Whether a kernel that learns of an RDMA write's completion always sees its data.
  DmaBufExporter exportDmaBuf;
};

// Defined only in a build with CUDA.
Gpu describeGpu(int ordinal);

class GpuDirect {
 public:
  // Logs what it decides, and why. `gpu` is empty on the host back end.
  GpuDirect(const Device& device, const std::optional<Gpu>& gpu, const std::vector<Nic>& nics, const Settings& settings,
            const Options& options);

  // Whether the slots for sending, or those for receiving, should be in GPU memory.
  bool reaches(const Hca& hca, bool sends) const { return able_.contains(&hca) && (!sends || sends_); }

  // Whether a receive into GPU memory must be followed by a read before it counts as complete.
  bool flushes() const { return flushes_; }

  // Registers slots in host or GPU memory, or returns the HCA's existing registration of them.
  std::shared_ptr<ibv_mr> registerSlots(Hca& hca, std::span<std::byte> slots, bool onGpu) const;

 private:
  struct Registration {
    Owned<ibv_mr> region;
    const char* means;
  };

  Registration registerGpuMemory(const Hca& hca, std::span<std::byte> memory) const;

  unsigned access_;
  DmaBufExporter exportDmaBuf_;  // Empty with NCCL_DMABUF_ENABLE=0.
  std::set<const Hca*> able_;    // Those that take GPU memory.
  bool sends_ = false;
  bool flushes_;
};

}  // namespace tutti::ib
