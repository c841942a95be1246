// Reads the RDMA ports' counters of errors, losses and congestion, before the probes and after them.
#include <fmt/format.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>

#include "base/posix.h"
#include "topo/sysfs.h"
#include "tutti/doctor/examine.h"

namespace tutti::doctor {
namespace {

using Counters = std::map<std::string, uint64_t>;

// Errors point to a bad cable, and losses to a fabric that drops packets. Congestion counters show that flow control is
// active, which is no fault in itself.
enum class CounterKind : uint8_t { error, loss, congestion };

// The first six are InfiniBand's own, and the rest those of the mlx5 driver.
constexpr auto kCounterFiles = std::to_array<std::pair<std::string_view, CounterKind>>({
    {"counters/symbol_error", CounterKind::error},
    {"counters/link_error_recovery", CounterKind::error},
    {"counters/port_rcv_errors", CounterKind::error},
    {"counters/link_downed", CounterKind::loss},
    {"counters/port_xmit_discards", CounterKind::loss},
    {"counters/port_xmit_wait", CounterKind::congestion},
    {"hw_counters/packet_seq_err", CounterKind::loss},
    {"hw_counters/out_of_sequence", CounterKind::loss},
    {"hw_counters/local_ack_timeout_err", CounterKind::loss},
    {"hw_counters/np_ecn_marked_roce_packets", CounterKind::congestion},
    {"hw_counters/np_cnp_sent", CounterKind::congestion},
    {"hw_counters/rp_cnp_handled", CounterKind::congestion},
});

std::string_view counterName(std::string_view text) { return text.substr(text.find_last_of("/ ") + 1); }

CounterKind kindOf(std::string_view key) {
  for (const auto& [file, kind] : kCounterFiles) {
    if (counterName(file) == counterName(key)) return kind;
  }
  return key.find("storm") != std::string_view::npos ? CounterKind::loss : CounterKind::congestion;
}

// Reads the counters that `ethtool -S` prints. The kernel ignores the size of the buffers, and the driver's number of
// counters may grow between the calls, so the buffers are oversized.
Counters driverStatistics(const std::string& interface) {
  const FileDescriptor handle(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto ask = [&](void* command) {
    ifreq request{};
    interface.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_data = static_cast<char*>(command);
    return ioctl(handle.get(), SIOCETHTOOL, &request) == 0;
  };
  ethtool_drvinfo info{.cmd = ETHTOOL_GDRVINFO};
  if (!ask(&info)) return {};
  const size_t room = 2 * size_t{info.n_stats} + 1024;
  const Mapping nameSpace(room * ETH_GSTRING_LEN);
  const Mapping valueSpace(room * sizeof(uint64_t));
  auto* names = reinterpret_cast<ethtool_gstrings*>(nameSpace.data());
  names->cmd = ETHTOOL_GSTRINGS;
  names->string_set = ETH_SS_STATS;
  auto* values = reinterpret_cast<ethtool_stats*>(valueSpace.data());
  values->cmd = ETHTOOL_GSTATS;
  if (!ask(names) || !ask(values) || names->len != values->n_stats) return {};
  Counters statistics;
  for (size_t i = 0; i < names->len; ++i) {
    const char* name = reinterpret_cast<const char*>(names->data) + i * ETH_GSTRING_LEN;
    statistics[std::string(name, strnlen(name, ETH_GSTRING_LEN))] = values->data[i];
  }
  return statistics;
}

Counters readCounters(const std::string& sysfs) {
  Counters counters;
  for (const topo::SystemPort& port : topo::Sysfs(sysfs).ports()) {
    if (!port.nic.rdma || port.nic.idle) continue;
    const std::filesystem::path card = std::filesystem::path(sysfs) / "class/infiniband" / port.nic.name;
    for (const auto& [file, kind] : kCounterFiles) {
      const std::string text = topo::readText(card / "ports" / std::to_string(port.nic.port) / file);
      if (text.empty()) continue;
      counters[fmt::format("{}:{} {}", port.nic.name, port.nic.port, counterName(file))] =
          topo::leadingNumber<uint64_t>(text);
    }
    // The Ethernet driver counts pause frames, under names such as rx_pause_ctrl_phy and tx_prio3_pause.
    for (const std::string& interface : topo::namesIn(card / "device/net")) {
      for (const auto& [name, value] : driverStatistics(interface)) {
        const auto has = [&name = name](const char* word) { return name.find(word) != std::string::npos; };
        if (has("pause") && !has("duration") && !has("transition"))
          counters[fmt::format("{} {}", interface, name)] = value;
      }
    }
  }
  return counters;
}

// Lists the non-zero counters of one kind.
std::string listOf(const Counters& counters, CounterKind kind) {
  constexpr size_t kMostListed = 12;
  std::vector<std::string> items;
  for (const auto& [key, value] : counters) {
    if (value > 0 && kindOf(key) == kind) items.push_back(fmt::format("{} {}", key, value));
  }
  if (items.size() > kMostListed) {
    items[kMostListed] = fmt::format("and {} more", items.size() - kMostListed);
    items.resize(kMostListed + 1);
  }
  return fmt::to_string(fmt::join(items, ", "));
}

// Adds findings for the counters. Errors and losses during the probes (`areFresh`) are graded one level worse than
// older ones, whose cause may have been fixed.
void evaluateCounters(NodeFacts& facts, const char* check, const Counters& counters, bool areFresh) {
  const char* when = areFresh ? "during the probes" : "since the counters were reset";
  const std::string errors = listOf(counters, CounterKind::error);
  const std::string losses = listOf(counters, CounterKind::loss);
  const std::string congestion = listOf(counters, CounterKind::congestion);
  if (!errors.empty()) {
    facts.add(areFresh ? Grade::fail : Grade::warn, check, fmt::format("Link errors {}: {}.", when, errors),
              "If they keep growing, clean or replace that port's cable and transceivers.");
  }
  if (!losses.empty()) {
    facts.add(areFresh ? Grade::warn : Grade::pass, check, fmt::format("Losses {}: {}.", when, losses),
              areFresh ? "RoCE needs PFC and ECN on the priority that NCCL_IB_TC selects, on every card and switch. On "
                         "InfiniBand, run ibdiagnet."
                       : "");
  }
  if (!congestion.empty()) {
    facts.add(Grade::pass, check, fmt::format("Pauses and congestion marks {}: {}.", when, congestion));
  }
  if ((errors + losses + congestion).empty()) {
    facts.add(Grade::pass, check, fmt::format("No error, loss, pause or congestion mark {}.", when));
  }
}

}  // namespace

void examineCounters(NodeFacts& facts) {
  facts.counters = readCounters(facts.sysfs);
  if (!facts.counters.empty()) evaluateCounters(facts, "counters", facts.counters, false);
}

void examineGrowth(NodeFacts& facts) {
  Counters growth;
  for (const auto& [key, value] : readCounters(facts.sysfs)) {
    const auto before = facts.counters.find(key);
    if (before != facts.counters.end()) growth[key] = value - std::min(value, before->second);
  }
  if (!growth.empty()) evaluateCounters(facts, "congestion", growth, true);
}

}  // namespace tutti::doctor
