// Discovers the machine that this process runs on, and merges a topology file with the result. hwloc gives the NUMA
// nodes and the PCIe tree, sysfs the link speeds and network ports, and NVIDIA's driver the GPUs and NVLinks.
#pragma once

#include <string>
#include <vector>

#include "topo/gpu_driver.h"
#include "topo/sysfs.h"

namespace tutti::topo {

// Whatever a virtual machine or a container hides is left unknown, and a device whose place is unknown is put under the
// first NUMA node. Discovery changes neither the current CUDA device nor the thread's affinity.
Node discoverMachine(const std::string& sysfs = "/sys");

// Returns the result of discoverMachine(), which is run only once in a process.
const Node& thisMachine();

// What a rank knows of its own devices, which the rank that discovers its node may not be able to see.
struct OwnDevices {
  std::optional<DriverGpu> gpu;
  std::vector<SystemPort> ports;
  std::vector<SystemPort> pluginPorts;  // They take the place of the machine's ports of the same names.
};

// Adds what the machine lacks of them.
void addOwnDevices(Node& machine, const OwnDevices& devices);

// Merges a topology file with the discovered machine. The machine says which GPUs and NICs exist, and the file says
// where they are. GPUs are matched by bus id and NICs by name. The file's values win, and the machine fills in the
// rest.
Node complete(const Node& file, const Node& machine);

// These reduce a node to a job's devices, in the order given. A device that was not discovered is added. A NIC is named
// like "mlx5_0:1" or "eth0", and its index in `names` becomes its `dev`.
void keepGpus(Node& node, const std::vector<BusId>& busIds);
void keepNics(Node& node, const std::vector<std::string>& names, const std::string& sysfs = "/sys");

}  // namespace tutti::topo
