#include "transport/net/plugin/net_plugin.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <type_traits>

#include "base/fork.h"
#include "base/log.h"
#include "base/text.h"

namespace tutti {
namespace {

constexpr PluginKind kNetKind{"net", "NCCL_NET_PLUGIN", "ncclNetPlugin_v", {11, 8, 6}};

template <class Table, class Wanted>
constexpr bool kIs = std::is_same_v<std::remove_cvref_t<Table>, Wanted>;

ncclResult_t ignoreProfilerEvent(void** /*event*/, int /*action*/, void* /*handle*/, int64_t /*plugin*/,
                                 void* /*data*/) {
  return ncclSuccess;
}

template <class Properties>
ncclResult_t describeDevice(ncclResult_t (*getProperties)(int, Properties*), int index, PluginDevice& device) {
  Properties found{};
  if (const ncclResult_t result = getProperties(index, &found); result != ncclSuccess) return result;
  if constexpr (requires { found.netDeviceType; }) {
    if (found.netDeviceType != 0) throw Error(ncclInvalidUsage, "Its devices need code in NCCL's kernels.");
  }
  device = {.name = found.name != nullptr ? found.name : "net",
            .facts = {found.pciPath != nullptr ? found.pciPath : "", found.guid, found.speed, found.port},
            .memoryKinds = found.ptrSupport};
  if constexpr (requires { found.forceFlush; }) device.forcesFlush = found.forceFlush != 0;
  return ncclSuccess;
}

// Before version 11, init is for the process. From then on it is for a communicator, so the probe makes one up.
NetPluginProbe startPlugin(const std::string& value) {
  NetPluginProbe plugin{probePlugin(kNetKind, value)};
  if (!plugin.isUsable()) return plugin;
  plugin.wasStarted = true;
  try {
    // Versions 6 and 8 have init in the same place.
    const ncclResult_t result =
        plugin.version < 11 ? static_cast<const ncclNet_v6_t*>(plugin.table)->init(logForPlugin) : ncclSuccess;
    if (result != ncclSuccess) throw Error(result, fmt::format("Its init gave the result {}.", int{result}));
    plugin.devices = NetPlugin(plugin, 0, {}).listDevices();
    if (plugin.devices.empty()) throw Error(ncclSystemError, "It has found no device.");
  } catch (const Error& error) {
    plugin.problem = fmt::format("The net plugin {} cannot be used. {}", plugin.describe(), error.what());
  }
  return plugin;
}

bool servesNetwork(const NetPluginProbe& plugin, const std::string& network) {
  return plugin.isUsable() && (network.empty() || equalsIgnoringCase(network, plugin.name()));
}

struct StartedPlugins {
  std::mutex mutex;
  std::map<std::string, NetPluginProbe> byValue;
};

}  // namespace

std::vector<const NetPluginProbe*> probeNetPlugins(const Settings& settings, const std::string& network) {
  if (equalsIgnoringCase(network, "IB") || equalsIgnoringCase(network, "Socket")) return {};
  const std::string list = settings.text("NCCL_NET_PLUGIN");
  std::vector<const NetPluginProbe*> tried;
  auto& started = perProcess<StartedPlugins>();
  const std::scoped_lock lock(started.mutex);
  for (const std::string_view entry : list.empty() ? std::vector<std::string_view>{""} : split(list, ',')) {
    if (equalsIgnoringCase(entry, "none")) break;
    const std::string value(entry);
    if (!started.byValue.contains(value)) started.byValue[value] = startPlugin(value);
    tried.push_back(&started.byValue[value]);
    if (servesNetwork(*tried.back(), network)) break;
  }
  return tried;
}

const NetPluginProbe* usableNetPlugin(const Settings& settings, const std::string& network) {
  const std::vector<const NetPluginProbe*> tried = probeNetPlugins(settings, network);
  return !tried.empty() && servesNetwork(*tried.back(), network) ? tried.back() : nullptr;
}

template <class Use>
ncclResult_t NetPlugin::withTable(Use use) const {
  if (library_.version == 6) return use(*static_cast<const ncclNet_v6_t*>(library_.table));
  if (library_.version == 8) return use(*static_cast<const ncclNet_v8_t*>(library_.table));
  return use(*static_cast<const ncclNet_v11_t*>(library_.table));
}

void NetPlugin::check(ncclResult_t result, const char* function) const {
  if (result == ncclSuccess) return;
  const bool isFailure = result > ncclSuccess && result < ncclInProgress;
  throw Error(isFailure ? result : ncclSystemError,
              fmt::format("The net plugin {} gave the result {} in {}.", library_.name(), int{result}, function));
}

NetPlugin::NetPlugin(const PluginProbe& library, uint64_t communicator, std::optional<int> trafficClass)
    : library_(library), config_{trafficClass.value_or(-1)} {
  if (library.version < 11) return;
  check(static_cast<const ncclNet_v11_t*>(library.table)
            ->init(&context_, communicator, &config_, logForPlugin, ignoreProfilerEvent),
        "init");
}

NetPlugin::~NetPlugin() {
  if (library_.version >= 11) static_cast<const ncclNet_v11_t*>(library_.table)->finalize(context_);
}

std::vector<PluginDevice> NetPlugin::listDevices() const {
  constexpr int kMostDevices = 1024;
  int count = 0;
  check(withTable([&](const auto& net) { return net.devices(&count); }), "devices");
  std::vector<PluginDevice> devices;
  for (int index = 0; index < std::min(count, kMostDevices); ++index) {
    PluginDevice device{};
    check(withTable([&](const auto& net) { return describeDevice(net.getProperties, index, device); }),
          "getProperties");
    if (std::ranges::count(devices, device.name, &PluginDevice::name) != 0) device.name += fmt::format("/{}", index);
    devices.push_back(std::move(device));
  }
  return devices;
}

void* NetPlugin::listen(int device, Handle& handle) const {
  void* listener = nullptr;
  const auto call = [&](const auto& net) {
    if constexpr (kIs<decltype(net), ncclNet_v11_t>) {
      return net.listen(context_, device, handle.data(), &listener);
    } else {
      return net.listen(device, handle.data(), &listener);
    }
  };
  check(withTable(call), "listen");
  return listener;
}

void* NetPlugin::connect(int device, Handle& handle) const {
  void* comm = nullptr;
  void* noOffload = nullptr;
  const auto call = [&](const auto& net) {
    if constexpr (kIs<decltype(net), ncclNet_v11_t>) {
      return net.connect(context_, device, handle.data(), &comm, &noOffload);
    } else if constexpr (kIs<decltype(net), ncclNet_v8_t>) {
      return net.connect(device, handle.data(), &comm, &noOffload);
    } else {
      return net.connect(device, handle.data(), &comm);
    }
  };
  check(withTable(call), "connect");
  return comm;
}

void* NetPlugin::accept(void* listener) const {
  void* comm = nullptr;
  void* noOffload = nullptr;
  const auto call = [&](const auto& net) {
    if constexpr (kIs<decltype(net), ncclNet_v6_t>) {
      return net.accept(listener, &comm);
    } else {
      return net.accept(listener, &comm, &noOffload);
    }
  };
  check(withTable(call), "accept");
  return comm;
}

void* NetPlugin::registerMemory(void* comm, std::span<std::byte> memory, bool isOnGpu, int dmaBuf) const {
  void* region = nullptr;
  const int kind = isOnGpu ? NCCL_PTR_CUDA : NCCL_PTR_HOST;
  const auto call = [&](const auto& net) {
    if (dmaBuf >= 0) return net.regMrDmaBuf(comm, memory.data(), memory.size(), kind, 0, dmaBuf, &region);
    return net.regMr(comm, memory.data(), memory.size(), kind, &region);
  };
  check(withTable(call), dmaBuf >= 0 ? "regMrDmaBuf" : "regMr");
  return region;
}

void* NetPlugin::send(void* comm, std::span<std::byte> data, void* region) const {
  void* request = nullptr;
  const auto call = [&](const auto& net) {
    if constexpr (kIs<decltype(net), ncclNet_v11_t>) {
      return net.isend(comm, data.data(), data.size(), 0, region, nullptr, &request);
    } else {
      return net.isend(comm, data.data(), static_cast<int>(data.size()), 0, region, &request);
    }
  };
  check(withTable(call), "isend");
  return request;
}

void* NetPlugin::receive(void* comm, std::span<std::byte> room, void* region) const {
  void* request = nullptr;  // Any other value could tell the plugin to leave the completion out.
  void* data = room.data();
  int tag = 0;
  const auto call = [&](const auto& net) {
    if constexpr (kIs<decltype(net), ncclNet_v11_t>) {
      size_t size = room.size();
      void* noProfile = nullptr;
      return net.irecv(comm, 1, &data, &size, &tag, &region, &noProfile, &request);
    } else {
      auto size = static_cast<int>(room.size());
      return net.irecv(comm, 1, &data, &size, &tag, &region, &request);
    }
  };
  check(withTable(call), "irecv");
  return request;
}

void* NetPlugin::flush(void* comm, std::span<std::byte> data, void* region) const {
  void* request = nullptr;
  void* first = data.data();
  auto size = static_cast<int>(data.size());
  check(withTable([&](const auto& net) { return net.iflush(comm, 1, &first, &size, &region, &request); }), "iflush");
  return request;
}

std::optional<int> NetPlugin::test(void* request) const {
  int isDone = 0;
  int bytes = 0;
  check(withTable([&](const auto& net) { return net.test(request, &isDone, &bytes); }), "test");
  return isDone != 0 ? std::optional(bytes) : std::nullopt;
}

void NetPlugin::deregisterMemory(void* comm, void* region) const noexcept {
  withTable([&](const auto& net) { return net.deregMr(comm, region); });
}

void NetPlugin::closeListener(void* listener) const noexcept {
  withTable([&](const auto& net) { return net.closeListen(listener); });
}

void NetPlugin::close(void* comm, bool sends) const noexcept {
  withTable([&](const auto& net) { return sends ? net.closeSend(comm) : net.closeRecv(comm); });
}

}  // namespace tutti
