// A connection that a net plugin carries.
#pragma once

#include <chrono>
#include <mutex>

#include "transport/net/ib/hca.h"
#include "transport/net/plugin/net_plugin.h"

namespace tutti {

// What the connections of one communicator share. It outlives them.
struct PluginAccess {
  const Device& device;
  NetPlugin plugin;
  std::chrono::seconds warnsAfter;
  // A plugin promises nothing about threads, so every call of it holds this.
  std::mutex mutex;
};

struct PluginSlots {
  ib::DmaBufExporter exportDmaBuf;  // Empty unless they are to be registered as a DMA-BUF.
  bool needFlush = false;
};

std::unique_ptr<Connection> openPluginConnection(PluginAccess& access, const ConnectionRequest& request,
                                                 PluginSlots slots);

}  // namespace tutti
