// An examination inspects one aspect of a machine, such as its GPUs or its limits, and adds findings and facts to a
// NodeFacts. Each runs in a subprocess, and may use the facts that earlier ones added.
#pragma once

#include <array>
#include <string_view>

#include "tutti/doctor/node_facts.h"

namespace tutti::doctor {

void examineGpus(NodeFacts& facts);
void examinePcie(NodeFacts& facts);
void examineRdma(NodeFacts& facts);
void examineCounters(NodeFacts& facts);
void examineLimits(NodeFacts& facts);
void examineVariables(NodeFacts& facts);
void examineInterface(NodeFacts& facts);
void examineTutti(NodeFacts& facts);
void examineNccl(NodeFacts& facts);
// Computes the ring bandwidth that the topology allows among `facts.gpus`.
void examineTopology(NodeFacts& facts);
// Reports how the RDMA counters have grown since examineCounters.
void examineGrowth(NodeFacts& facts);

struct Examination {
  std::string_view check;  // The name of its subprocess's task, and of the finding if that subprocess fails.
  void (*run)(NodeFacts&);
  int step;
  const char* remedy;  // The remedy if the subprocess hangs or fails.
};

inline constexpr const char* kDriverRemedy =
    "See whether nvidia-smi answers, and look for Xid errors in dmesg. A stuck driver needs a GPU reset or a reboot.";
inline constexpr const char* kCardRemedy = "See whether ibv_devinfo answers, and look for the card's errors in dmesg.";
inline constexpr const char* kSettingRemedy = "Correct that setting. `tutti env` shows where each comes from.";

inline constexpr auto kExaminations = std::to_array<Examination>({
    {"gpus", examineGpus, 1, kDriverRemedy},
    {"pcie", examinePcie, 1, "See whether `lspci -vv` answers, and look for PCIe errors in dmesg."},
    {"rdma", examineRdma, 1, kCardRemedy},
    {"counters", examineCounters, 1, kCardRemedy},
    {"limits", examineLimits, 1, "Look at `ulimit -a` and `df /dev/shm`."},
    {"variables", examineVariables, 1, kSettingRemedy},
    {"interface", examineInterface, 1, "Set NCCL_SOCKET_IFNAME to an interface by which the nodes reach each other."},
    {"tutti", examineTutti, 1, "Fix that first: no collective can be tried on this node without it."},
    {"nccl", examineNccl, 1, "Name another NCCL with --lib, or go without by --no-nccl."},
    {"topology", examineTopology, 2, "See what `tutti topo` makes of this node, and check NCCL_TOPO_FILE."},
    {"congestion", examineGrowth, 4, kCardRemedy},
});

// Runs the examination in a subprocess, and updates `facts`. If the subprocess hangs or fails, it adds a finding about
// that.
void examine(const Examination& examination, NodeFacts& facts, int seconds);

}  // namespace tutti::doctor
