// A checking double of the CUDA runtime, the CUDA driver and NVML, for a machine of four GPUs. It is not hardware, and
// runs no kernel: it keeps books, and ends the process with kViolation at whatever CUDA's documents forbid.
//
// These variables describe the machine:
//   DOUBLE_WIRING   switch (NVSwitches), bridges (NVLink within 0-1 and 2-3, PCIe P2P besides), or none (no P2P)
//   CUDA_VISIBLE_DEVICES, DOUBLE_NVML_DEVICES   the GPUs that CUDA and NVML show this process
//   DOUBLE_FOLDER   a folder that the job's processes share
//   DOUBLE_QUIRKS   any of:
//     no-vmm         the GPUs lack cuMemCreate
//     walled         GPUs 0 and 1 cannot map each other's memory, although every query says that they can
//     hidden-ends    as in a virtual machine, NVML hides the address at the far end of each NVLink
//     untyped-ends   as with an old driver, NVML does not say what kind of device is there
//     mute-ends      NVML says neither
//   DOUBLE_FAULT    plants a fault, by treating a call as if Tutti had left it out or made it wrongly. See isPlanted()
//
// For each link that a kernel would send on, it prints "link SENDER RECEIVER PROTOCOL gpu|host".
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace cuda_double {

inline constexpr int kViolation = 86;

// What follows is for the program that uses the double. A device is an ordinal among the visible GPUs.

// Lets this process make a context on the device, and makes that current.
void useDevice(int device);

// While kernels are held, each one that is launched stays running, as if it were waiting for a late peer.
void holdKernels(bool holds);

// Checks that the current device can address every buffer that peers have offered `rank` for zero copy. Returns their
// number, and forgets them.
int checkOfferedBuffers(int rank);

// Starts a capture whose stream has a dependency with edge data, as after a kernel with programmatic launch.
void beginCapture(cudaStream_t stream);
// Destroys the graph, and returns the number of event nodes that it had.
int endCapture(cudaStream_t stream);

// Mappings, handles and pinned ranges that this process has yet to release.
size_t countLiveMemory();

}  // namespace cuda_double
