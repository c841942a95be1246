// Nodes that are only modelled: the built-in machines, and topology files with what they leave out filled in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topo/node.h"
#include "topo/path_type.h"

namespace tutti::topo {

std::vector<std::string_view> machineNames();

// A file, a built-in machine, or a file that the rest completes.
struct NodeChoice {
  std::string file;
  std::string machine;
  std::optional<int> nvlinks;  // From each GPU to the NVSwitches.
  std::optional<double> nicGigabits;

  bool isGiven() const { return !file.empty() || !machine.empty(); }
};

struct ModelledNode {
  std::string name;
  Node node;
  std::optional<PathType> gdrLevel;  // The NCCL_NET_GDR_LEVEL that the machine's site sets.
  bool lacksNvlinks = false;         // It does not say whether it has any.
  bool lacksNicSpeeds = false;

  Levels levelsFrom(Levels given) const { return {given.p2p, given.gdr ? given.gdr : gdrLevel}; }
  // Says what must be supplied before a time can be predicted, or is empty.
  std::string gapFor(bool hasSeveralGpus, bool usesNetwork) const;
};

// Throws if the machine is unknown, or does not fit the file.
ModelledNode modelNode(const NodeChoice& choice);

}  // namespace tutti::topo
