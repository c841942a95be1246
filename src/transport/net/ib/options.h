// The NCCL_IB_* variables that shape a connection, checked against what a queue pair can hold.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/settings/settings.h"
#include "transport/net/ib/gid.h"

namespace tutti::ib {

struct Options {
  // A value that is out of range is replaced, since the only other way on would be TCP. `configClass` is the config's
  // trafficClass.
  static Options from(const Settings& settings, std::optional<int> configClass);

  GidOptions gid;
  uint8_t trafficClass;
  uint8_t serviceLevel;
  uint16_t pkeyIndex;
  uint8_t timeout;
  uint8_t retryCount;
  int queuePairs;
  bool splitsData;
  bool relaxesOrdering;
  std::optional<bool> routesAdaptively;  // If it is not set, InfiniBand does and RoCE does not.
  size_t adaptiveThreshold;
  bool usesEce;
  std::chrono::seconds connectTime;

  std::vector<std::string> corrections;  // A sentence for each value that was replaced.
};

}  // namespace tutti::ib
