// The file that `tutti tune` writes and TUTTI_TUNING_FILE names: measured times, which replace the cost model's.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "algo/registry.h"

namespace tutti {

// tests/tools/sample_tuning.json shows the format and holds it still.
struct Tuning {
  using AlgoProto = std::pair<Algorithm, Protocol>;
  // The microseconds of each way, by the bytes of a block.
  using Table = std::map<size_t, std::map<AlgoProto, double>>;
  using Tables = std::map<Collective, Table>;

  std::string path;                    // Empty if there is no file.
  std::set<std::string> devices;       // The models that it was measured on.
  std::map<std::string, Tables> jobs;  // By ClusterTopology::describe.

  // Throws if the file is damaged. An empty path gives no measurements.
  static Tuning read(const std::string& path);
  std::string toJson() const;
  // Equal for equal times, whatever the path. All have one length.
  std::string fingerprint() const;
  // Throws if it was measured on other hardware.
  void requireDevice(const std::string& model) const;
};

// Takes each rank's fingerprint off the front of its text, and throws unless they are all equal.
void takeOneTuning(std::vector<std::string>& texts);

// Such as "TwoShot Simple".
std::string nameOf(Tuning::AlgoProto algoProto);
std::optional<Tuning::AlgoProto> algoProtoNamed(std::string_view name);

// Between two sizes the time is taken to be linear, as a latency and a bandwidth make it. Nothing outside the measured
// sizes, or if a neighbouring size lacks the way.
std::optional<double> interpolate(const Tuning::Table& table, Tuning::AlgoProto algoProto, size_t blockBytes);

}  // namespace tutti
