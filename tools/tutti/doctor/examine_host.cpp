// Examines what a job inherits: its resource limits, its environment variables and its bootstrap interface.
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "base/process.h"
#include "base/settings/names.h"
#include "base/settings/sources.h"
#include "base/text.h"
#include "bootstrap/interface.h"
#include "common/wording.h"
#include "sim/preflight.h"
#include "topo/sysfs.h"
#include "tutti/doctor/examine.h"

namespace tutti::doctor {
namespace {

// A setting that slows a job down. Such settings are often left over from debugging.
struct SlowSetting {
  const char* variable;
  const char* value;  // Null matches any value.
  const char* effect;
};

constexpr auto kSlowSettings = std::to_array<SlowSetting>({
    {"NCCL_P2P_DISABLE", "1", "turns NVLink and PCIe P2P off"},
    {"NCCL_P2P_LEVEL", "LOC", "turns NVLink and PCIe P2P off"},
    {"NCCL_SHM_DISABLE", "1", "sends what cannot use P2P over the network, even within a node"},
    {"NCCL_IB_DISABLE", "1", "puts traffic between nodes on TCP"},
    {"NCCL_NET", "Socket", "puts traffic between nodes on TCP"},
    {"NCCL_NET_GDR_LEVEL", "LOC", "turns GPUDirect RDMA off"},
    {"NCCL_NET_GDR_LEVEL", "0", "turns GPUDirect RDMA off"},
    {"NCCL_ALGO", nullptr, "narrows the choice of algorithm at every size"},
    {"NCCL_PROTO", nullptr, "narrows the choice of protocol at every size"},
    {"NCCL_MAX_NCHANNELS", nullptr, "caps the channels, and with them the links and NICs in use"},
});

rlim_t softLimit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

std::string limitText(rlim_t bytes) { return bytes == RLIM_INFINITY ? "unlimited" : cli::roundedSize(bytes); }

}  // namespace

void examineLimits(NodeFacts& facts) {
  constexpr size_t kEnoughBytes = size_t{1} << 30;
  constexpr rlim_t kEnoughFiles = 4096;
  const rlim_t locked = softLimit(RLIMIT_MEMLOCK);
  raiseDescriptorLimit();  // As the library does.
  const rlim_t files = softLimit(RLIMIT_NOFILE);
  struct statvfs shm {};
  const size_t shared = statvfs("/dev/shm", &shm) == 0 ? shm.f_bavail * shm.f_frsize : 0;

  const size_t before = facts.findings.size();
  if (!facts.rdmaRates.empty() && locked < kEnoughBytes) {
    facts.add(Grade::warn, "limits",
              fmt::format("RDMA pins its buffers, but only {} may be locked.", limitText(locked)),
              "Set `ulimit -l unlimited`: in limits.conf, as LimitMEMLOCK=infinity for slurmd, or with Docker's "
              "--ulimit memlock=-1.");
  }
  if (files < kEnoughFiles) {
    facts.add(Grade::warn, "limits", fmt::format("Only {} files may be open, and each peer takes some.", files),
              "Raise `ulimit -n` to 65536.");
  }
  if (facts.gpus.size() > 1 && shared < kEnoughBytes) {
    facts.add(Grade::warn, "limits", fmt::format("/dev/shm has only {} free, and NCCL needs it.", limitText(shared)),
              "Start the container with --shm-size=1g or more.");
  }
  if (facts.findings.size() > before) return;
  facts.add(Grade::pass, "limits", fmt::format("Locked memory {}, open files {}.", limitText(locked), files));
}

void examineVariables(NodeFacts& facts) {
  const Settings settings = Settings::fromEnvironment();
  const size_t before = facts.findings.size();
  for (const tutti::Finding& finding : preflight(settings)) {
    if (finding.level != tutti::Finding::Level::warning) continue;
    facts.add(finding.failsInit ? Grade::fail : Grade::warn, "variables", finding.text,
              "Correct it or unset it. `tutti env` shows where it comes from.");
  }
  for (const SlowSetting& setting : kSlowSettings) {
    const std::optional<size_t> row = rowNamed(setting.variable);
    const std::string value = row && settings.given(*row) != nullptr ? settings.spelling(*row) : "";
    if (value.empty() || (setting.value != nullptr && !equalsIgnoringCase(value, setting.value))) continue;
    facts.add(Grade::warn, "variables", fmt::format("{}={} {}.", setting.variable, value, setting.effect),
              "Unset it, unless you have measured that it helps.");
  }
  if (const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING"); blocking != nullptr && *blocking == '1') {
    facts.add(Grade::warn, "variables",
              "CUDA_LAUNCH_BLOCKING=1 makes each launch wait, which hangs a thread that drives several ranks.",
              "Unset it.");
  }
  if (facts.findings.size() == before) facts.add(Grade::pass, "variables", "None is suspicious.");
  for (const PluginReport& plugin : reportPlugins(settings)) {
    facts.add(Grade::pass, "plugins", plugin.describe());
    facts.traits[fmt::format("{} plugin", plugin.kind)] = plugin.name;
  }
  facts.jobSettings.merge(settings.jobValues());
}

void examineInterface(NodeFacts& facts) {
  const InterfaceOptions options = InterfaceOptions::from(Settings::fromEnvironment());
  const std::vector<Interface> all = listInterfaces();
  const Interface chosen = chooseInterface(all, options);
  for (const Interface& each : chooseInterfaces(all, options)) {
    facts.tcpRates.push_back(topo::Sysfs(facts.sysfs).interface(each.name).nic.speed / 8000.0);
  }
  facts.interface = chosen.name;
  facts.address = chosen.address.host();
  facts.hasCommId = options.commId.has_value();

  const auto isLocalOnly = [](const Interface& each) {
    return each.name == "lo" || NameList("docker,virbr,br-").selects(each.name);
  };
  facts.isReachable = !facts.isCluster || !isLocalOnly(chosen);
  if (!isLocalOnly(chosen)) return facts.add(Grade::pass, "interface", "The bootstrap uses " + chosen.name + ".");
  std::set<std::string> others;
  for (const Interface& each : all) {
    if (!isLocalOnly(each)) others.insert(each.name);
  }
  facts.add(facts.gradeForCluster(), "interface",
            fmt::format("The bootstrap uses {}, which no other machine can reach.", chosen.name),
            others.empty() ? "For a job of several machines, give this one a network. One machine needs none."
                           : fmt::format("For a job of several machines, set NCCL_SOCKET_IFNAME to one of: {}.",
                                         fmt::join(others, ", ")));
}

}  // namespace tutti::doctor
