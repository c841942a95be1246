// The file that `tutti tune` writes and TUTTI_TUNING_FILE names: measured times, which replace the cost model's.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "algo/registry.h"

namespace tutti {

class ClusterTopology;
class Routing;

// tests/tools/sample_tuning.json shows the format and holds it still.
struct Tuning {
  using AlgoProto = std::pair<std::string, Protocol>;  // An algorithm's name, or a schedule file's label.
  // The microseconds of each algorithm and protocol, by the bytes of a block.
  using Table = std::map<size_t, std::map<AlgoProto, double>>;
  using Tables = std::map<Collective, Table>;

  std::string path;                    // Empty if there is no file.
  std::set<std::string> devices;       // The models that it was measured on.
  std::map<std::string, Tables> jobs;  // By describeJob().

  // Throws if the file is damaged. An empty path gives no measurements.
  static Tuning read(const std::string& path);
  std::string toJson() const;
  // Equal for equal times, whatever the path.
  std::string fingerprint() const;
  // Throws if it was measured on other hardware.
  void requireDevice(const std::string& model) const;
};

// Such as "2 ranks, 1 node, 1 GPU, one process, P2P, zero copy, 32 channels". Times that are measured in one job hold
// in another that reads the same. Stored tuning files are keyed by this text, so its wording must not change.
std::string describeJob(const ClusterTopology& topology, const Routing& routing);

// Such as "TwoShot Simple".
std::string nameOf(const Tuning::AlgoProto& algoProto);
std::optional<Tuning::AlgoProto> algoProtoNamed(std::string_view name);

// Between two sizes the time is taken to be linear, as a latency and a bandwidth make it. Nothing outside the measured
// sizes, or if a neighbouring size lacks the algorithm and protocol.
std::optional<double> interpolate(const Tuning::Table& table, const Tuning::AlgoProto& algoProto, size_t blockBytes);

}  // namespace tutti
