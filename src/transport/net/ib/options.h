// The NCCL_IB_* variables that shape a connection, checked against what a queue pair can hold.
#pragma once

#include <optional>

#include "base/settings/settings.h"
#include "transport/net/ib/gid.h"

namespace tutti::ib {

struct Options {
  // Throws at a value that is out of range. `configClass` is the config's trafficClass.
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
};

}  // namespace tutti::ib
