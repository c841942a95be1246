#include "transport/net/network_choice.h"

#include <algorithm>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "base/wire.h"
#include "transport/net/plugin/plugin_network.h"
#include "transport/net/socket/reachable_interfaces.h"

namespace tutti {
namespace {

enum class IbState : uint8_t { usable, absent, declined, broken };

// What a rank tells the others of its attempt to open the IB network.
struct IbReport {
  int rank;
  IbState state;
  std::string reason;  // Why it is not usable.

  friend auto wireFields(IbReport& self) { return std::tie(self.rank, self.state, self.reason); }
};

struct IbAttempt {
  IbState state;
  std::string reason;
  std::unique_ptr<Network> network;  // Null unless it is usable.
};

// Empty unless the user has ruled IB out.
std::string whyDeclined(const std::string& asked, const Settings& settings) {
  if (settings.enabled("NCCL_IB_DISABLE")) return "NCCL_IB_DISABLE is set.";
  return asked.empty() || equalsIgnoringCase(asked, "IB") ? "" : "It asks for the network " + asked + ".";
}

IbAttempt tryIb(const std::string& asked, const NetworkOptions& options, const Device& device,
                const Settings& settings) {
  if (std::string why = whyDeclined(asked, settings); !why.empty()) return {IbState::declined, std::move(why)};
  try {
    std::unique_ptr<Network> network = openIbNetwork(device, settings, options.trafficClass);
    if (network) return {IbState::usable, "", std::move(network)};
    return {IbState::absent, fmt::format("{} has no RDMA device, or no libibverbs.", shortHostName())};
  } catch (...) {
    return {IbState::broken, currentError().what()};
  }
}

std::vector<IbReport> gatherReports(const IbReport& own, ControlPlane& plane, const std::stop_token& stop) {
  std::vector<IbReport> reports;
  for (const Bytes& each : plane.allGather(Occasion::init, plane.everyone(), wire::encode(own), {stop}))
    reports.push_back(wire::decode<IbReport>(each));
  return reports;
}

// Names a rank that cannot use IB, and its reason. Empty if all can. A rank whose hardware is broken is preferred,
// since that is what the user can mend.
std::string whyNotIb(const std::vector<IbReport>& reports) {
  auto found = std::ranges::find(reports, IbState::broken, &IbReport::state);
  if (found == reports.end())
    found = std::ranges::find_if(reports, [](const IbReport& each) { return each.state != IbState::usable; });
  return found == reports.end() ? "" : fmt::format("rank {} cannot use it. {}", found->rank, found->reason);
}

// The lowest rank that has RDMA hardware warns of a fall-back to TCP, unless the user has asked for that.
bool warnsOfFallback(const std::vector<IbReport>& reports, int rank) {
  if (std::ranges::count(reports, IbState::declined, &IbReport::state) != 0) return false;
  const auto equipped =
      std::ranges::find_if(reports, [](const IbReport& each) { return each.state != IbState::absent; });
  return equipped != reports.end() && equipped->rank == rank;
}

// Throws if the user has named a network that cannot be had, once no plugin has served. `whyNot` says why IB cannot be,
// and is empty if it can.
void requireNamedNetwork(const std::string& asked, const std::string& whyNot, const Settings& settings) {
  if (asked.empty() || equalsIgnoringCase(asked, "Socket")) return;
  if (!equalsIgnoringCase(asked, "IB")) {
    std::string plugins;
    for (const NetPluginProbe* plugin : probeNetPlugins(settings, asked)) {
      if (plugin->isUsable()) plugins += fmt::format(" The net plugin is {}.", plugin->describe());
      if (!plugin->problem.empty()) plugins += " " + plugin->problem;
    }
    throw Error(ncclInvalidUsage,
                fmt::format("NCCL_NET or config.netName asks for {}, but the networks are IB, Socket and a plugin that "
                            "all ranks have.{}",
                            asked, plugins.empty() ? " No plugin was found. NCCL_NET_PLUGIN names one." : plugins));
  }
  if (!whyNot.empty()) throw Error(ncclInvalidUsage, "NCCL_NET or config.netName asks for IB, but " + whyNot);
}

// Images often carry a plugin for hardware that a machine lacks, so one that nobody named matters only between nodes.
void warnOfPlugins(const std::string& asked, bool isNetworkNeeded, const Settings& settings) {
  for (const NetPluginProbe* plugin : probeNetPlugins(settings, asked)) {
    if (!plugin->problem.empty() && (plugin->wasNamed || isNetworkNeeded) && isFirstMention(plugin->problem))
      logWarning(plugin->problem);
  }
}

// Collective. Returns null on all ranks unless all have the same plugin.
std::unique_ptr<Network> openCommonPlugin(const NetPluginProbe* own, const NetworkOptions& options,
                                          const Device& device, const Settings& settings, ControlPlane& plane,
                                          const std::stop_token& stop) {
  const std::vector<Bytes> names =
      plane.allGather(Occasion::init, plane.everyone(), own != nullptr ? own->name() : "", {stop});
  const auto odd = std::ranges::find_if(names, [&](const Bytes& name) { return name != names[0]; });
  if (odd != names.end() && plane.rank() == 0) {
    const auto orNone = [](const Bytes& name) { return name.empty() ? "none" : name; };
    logWarning(fmt::format("No net plugin is used, because rank {} has {} and rank {} has {}.", plane.numberOf(0),
                           orNone(names[0]), plane.numberOf(static_cast<int>(odd - names.begin())), orNone(*odd)));
  }
  if (odd != names.end() || own == nullptr) return nullptr;
  std::unique_ptr<Network> network;
  plane.allOrNone({stop}, settings, [&] {
    device.whileCurrent([&] { network = openPluginNetwork(*own, plane.id(), options.trafficClass, device, settings); });
    return Bytes();
  });
  logInfo(Subsystem::init, "Using network {}", network->name());
  return network;
}

}  // namespace

bool allowsIb(const Settings& settings) {
  const std::string asked = settings.text("NCCL_NET");
  if (!asked.empty() && usableNetPlugin(settings, asked) != nullptr) return true;
  requireNamedNetwork(asked, "", settings);
  return whyDeclined(asked, settings).empty();
}

std::unique_ptr<Network> chooseNetworkAlone(const Device& device, const Settings& settings, std::string& fault) {
  const std::string asked = settings.text("NCCL_NET");
  if (const NetPluginProbe* plugin = usableNetPlugin(settings, asked))
    return openPluginNetwork(*plugin, 0, {}, device, settings);
  IbAttempt own = tryIb(asked, {}, device, settings);
  requireNamedNetwork(asked, own.network ? "" : "this machine cannot use it. " + own.reason, settings);
  if (own.state == IbState::broken) fault = own.reason;
  return own.network ? std::move(own.network) : openSocketNetwork(settings);
}

std::unique_ptr<Network> chooseNetwork(bool needed, const std::vector<std::vector<int>>& nodes,
                                       const NetworkOptions& options, const Device& device, const Settings& settings,
                                       ControlPlane& plane, const std::stop_token& stop) {
  const std::string asked = settings.text("NCCL_NET").empty() ? options.name : settings.text("NCCL_NET");
  warnOfPlugins(asked, needed, settings);
  const NetPluginProbe* const plugin = usableNetPlugin(settings, asked);
  if (!needed && (asked.empty() || plugin != nullptr)) return nullptr;
  if (std::unique_ptr<Network> network =
          needed ? openCommonPlugin(plugin, options, device, settings, plane, stop) : nullptr)
    return network;
  IbAttempt own = tryIb(asked, options, device, settings);
  const IbReport report{.rank = plane.numberOf(plane.rank()), .state = own.state, .reason = own.reason};
  const std::vector<IbReport> reports = needed ? gatherReports(report, plane, stop) : std::vector{report};
  const std::string whyNot = whyNotIb(reports);

  if (!needed) {
    requireNamedNetwork(asked, whyNot, settings);
    return nullptr;
  }
  // Ranks may name different networks. All must fail if one does, since the others would go on to gather below.
  std::optional<SocketThreads> suggested;
  const std::vector<Bytes> suggestions = plane.allOrNone({stop}, settings, [&] {
    requireNamedNetwork(asked, whyNot, settings);
    if (!whyNot.empty() && nodes.size() > 1)
      suggested =
          suggestSocketThreads(settings, chooseInterfaces(listInterfaces(), InterfaceOptions::from(settings))[0].name);
    return suggested ? toBytes(*suggested) : Bytes();
  });
  if (std::ranges::count(suggestions, suggestions[0]) != plane.size()) suggested.reset();
  if (!whyNot.empty() && warnsOfFallback(reports, report.rank)) {
    logWarning("Data will go over TCP, which is much slower, although there is RDMA hardware: " + whyNot);
  }
  std::unique_ptr<Network> network = std::move(own.network);
  if (!whyNot.empty()) {
    network = nodes.size() > 1
                  ? openSocketNetwork(settings, findReachableInterfaces(nodes, settings, plane, stop), suggested)
                  : openSocketNetwork(settings);
  }
  logInfo(Subsystem::init, "Using network {}", network->name());
  return network;
}

}  // namespace tutti
