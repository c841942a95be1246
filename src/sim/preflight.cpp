#include "sim/preflight.h"

#include <fmt/format.h>
#include <unistd.h>

#include "base/settings/names.h"
#include "base/settings/sources.h"
#include "bootstrap/rendezvous.h"
#include "device/backend.h"
#include "exec/host/reducer.h"
#include "plan/tuner.h"
#include "sim/modelled_job.h"
#include "topo/topology_file.h"
#include "transport/net/network_choice.h"
#include "transport/net/plugin/net_plugin.h"

namespace tutti {
namespace {

// A step of init, which throws if `variable` has a value that it cannot go on with.
struct Trial {
  const char* variable;
  void (*run)(const Settings&);
};

void tryInterface(const Settings& settings) { chooseInterface(listInterfaces(), InterfaceOptions::from(settings)); }
void tryConstraints(const Settings& settings) { static_cast<void>(Constraints(settings)); }

// In this order, each needs only variables that come before it.
constexpr Trial kTrials[] = {
    {"TUTTI_BACKEND", [](const Settings& settings) { chooseBackend(settings); }},
    {"TUTTI_HOST_SIMD", [](const Settings& settings) { chooseSimdLevel(settings); }},
    {"NCCL_SOCKET_FAMILY", tryInterface},
    {"NCCL_COMM_ID", [](const Settings& settings) { checkUniqueId({}, settings); }},
    {"NCCL_SOCKET_IFNAME", tryInterface},
    {"NCCL_NET",
     [](const Settings& settings) {
       std::string fault;
       chooseNetworkAlone(*openDevice(Backend::host), settings, fault);
     }},
    {"NCCL_ALGO", tryConstraints},
    {"NCCL_PROTO", tryConstraints},
    {"TUTTI_TUNING_FILE",
     [](const Settings& settings) {
       Tuning::read(settings.text("TUTTI_TUNING_FILE"))
           .requireDevice(modelOf(openDevice(chooseBackend(settings))->info()));
     }},
    {"TUTTI_SCHEDULE_FILE", [](const Settings& settings) { readScheduleFiles(settings); }},
    {"NCCL_TOPO_FILE", [](const Settings& settings) { topo::readTopologyFile(settings.text("NCCL_TOPO_FILE")); }},
    {"NCCL_GRAPH_FILE", [](const Settings& settings) { modelJob({}, {}, settings); }},
};

// The settings without the variables of these trials.
Settings without(const Settings& settings, const std::vector<const Trial*>& trials) {
  SettingSources sources = settings.sources();
  for (const Trial* trial : trials)
    std::erase_if(sources.assignments, [&](const Assignment& each) { return each.name == trial->variable; });
  return Settings(std::move(sources));
}

// Each trial sees only the variables that have passed theirs, so that one mistake neither hides another nor is blamed
// on it.
std::vector<Finding> findFatalSettings(const Settings& settings) {
  std::vector<Finding> findings;
  std::vector<const Trial*> hidden;
  for (const Trial& trial : kTrials) hidden.push_back(&trial);
  for (const Trial& trial : kTrials) {
    const Assignment* const given = settings.given(rowNamed(trial.variable).value_or(0));
    if (given == nullptr || given->value.empty()) continue;
    const std::string subject = fmt::format("{}={} ({})", given->name, given->value, given->source());
    const bool mayBeAbsent = given->name == "NCCL_TOPO_FILE" || given->name == "NCCL_GRAPH_FILE";
    if (mayBeAbsent && access(given->value.c_str(), R_OK) != 0) {
      findings.push_back(
          {Finding::Level::warning, given->name, subject + " is ignored. " + systemError("read it").what()});
      continue;
    }
    std::erase(hidden, &trial);
    try {
      trial.run(without(settings, hidden));
    } catch (const Error& error) {
      findings.push_back(
          {Finding::Level::warning, given->name, fmt::format("{} makes init fail. {}", subject, error.what()), true});
      hidden.push_back(&trial);
    }
  }
  return findings;
}

}  // namespace

std::vector<Finding> preflight(const Settings& settings) {
  std::vector<Finding> findings = findFatalSettings(settings);
  const auto add = [&](const PluginProbe& plugin, const char* variable) {
    if (!plugin.problem.empty()) findings.push_back({Finding::Level::warning, variable, plugin.problem});
  };
  for (const NetPluginProbe* plugin : probeNetPlugins(settings, settings.text("NCCL_NET")))
    add(*plugin, "NCCL_NET_PLUGIN");
  add(probeTuner(settings), "NCCL_TUNER_PLUGIN");
  std::ranges::move(examine(settings), std::back_inserter(findings));
  return findings;
}

std::string PluginReport::describe() const {
  return fmt::format("The {} plugin is {} (version {}, {}){}{}.", kind, name, version, path,
                     devices.empty() ? "" : ", with ", fmt::join(devices, ", "));
}

std::vector<PluginReport> reportPlugins(const Settings& settings) {
  std::vector<PluginReport> reports;
  if (const NetPluginProbe* net = usableNetPlugin(settings, settings.text("NCCL_NET"))) {
    reports.push_back({"net", net->name(), net->path, net->version});
    for (const PluginDevice& device : net->devices) reports.back().devices.push_back(device.name);
  }
  if (const PluginProbe tuner = probeTuner(settings); tuner.isUsable())
    reports.push_back({"tuner", tuner.name(), tuner.path, tuner.version});
  return reports;
}

}  // namespace tutti
