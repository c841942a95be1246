// Finds a net plugin, and hides the differences between the versions of its interface. docs/plugins.md gives the rules.
#pragma once

#include <nccl_plugin.h>

#include <array>
#include <memory>
#include <vector>

#include "base/plugin_library.h"
#include "transport/net/network.h"

namespace tutti {

struct PluginDevice {
  std::string name;  // It differs from that of the plugin's other devices.
  NicFacts facts;
  int memoryKinds;  // NCCL_PTR_ bits.
  bool forcesFlush;
};

struct NetPluginProbe : PluginProbe {
  bool wasStarted = false;
  std::vector<PluginDevice> devices;
};

// Tries the plugins of NCCL_NET_PLUGIN in turn, until one can be used and has the name `network`, if that is not empty.
// Each is loaded and started only once in a process, and the results last as long.
std::vector<const NetPluginProbe*> probeNetPlugins(const Settings& settings, const std::string& network);
// The last of those if it was a success, and otherwise null.
const NetPluginProbe* usableNetPlugin(const Settings& settings, const std::string& network);

// One communicator's use of a plugin. Each call throws an error that names the plugin, unless it is a close. None
// waits: a call that gives null is to be repeated.
class NetPlugin {
 public:
  using Handle = std::array<char, NCCL_NET_HANDLE_MAXSIZE>;

  NetPlugin(const PluginProbe& library, uint64_t communicator, std::optional<int> trafficClass);
  NetPlugin(const NetPlugin&) = delete;
  ~NetPlugin();

  std::vector<PluginDevice> listDevices() const;

  void* listen(int device, Handle& handle) const;
  // The plugin may keep its progress in `handle`.
  void* connect(int device, Handle& handle) const;
  void* accept(void* listener) const;
  // `dmaBuf` is a descriptor of the memory, or -1.
  void* registerMemory(void* comm, std::span<std::byte> memory, bool isOnGpu, int dmaBuf) const;

  // These give a request. For a flush, null means that there is nothing to wait for.
  void* send(void* comm, std::span<std::byte> data, void* region) const;
  void* receive(void* comm, std::span<std::byte> room, void* region) const;
  void* flush(void* comm, std::span<std::byte> data, void* region) const;
  // Gives the bytes that a request has moved, once it is done. It is then gone.
  std::optional<int> test(void* request) const;

  void deregisterMemory(void* comm, void* region) const noexcept;
  void closeListener(void* listener) const noexcept;
  void close(void* comm, bool sends) const noexcept;

 private:
  // Calls use(table), with the table in the type of its version.
  template <class Use>
  ncclResult_t withTable(Use use) const;
  void check(ncclResult_t result, const char* function) const;

  const PluginProbe& library_;
  ncclNetCommConfig_v11_t config_;
  void* context_ = nullptr;
};

}  // namespace tutti
