// The options of a communicator, from a caller's ncclConfig_t and the variables that override it.
#pragma once

#include <nccl.h>

#include <string>

#include "base/settings/settings.h"
#include "plan/peer_table.h"
#include "transport/net/network_choice.h"

namespace tutti {

// Throws unless the value of a field is undefined or in its range.
void checkConfigField(const char* name, int value, int least, int most);

struct Config {
  bool blocking = true;
  int minCtas = 1;
  int maxCtas = 64;
  int channelsPerNetPeer = 0;  // Unset.
  std::string name;
  NetworkOptions network;

  // Returns this config with `given` and the variables applied. `given` may be null, or come from an older or a newer
  // nccl.h. Fields that it leaves undefined keep their values.
  Config with(const ncclConfig_t* given, const Settings& settings) const;

  ChannelBounds channelBounds(const Settings& settings) const;
};

// Those of a communicator that is made without an ncclConfig_t.
inline ChannelBounds defaultChannelBounds(const Settings& settings) {
  return Config().with(nullptr, settings).channelBounds(settings);
}

}  // namespace tutti
