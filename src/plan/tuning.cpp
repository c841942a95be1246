#include "plan/tuning.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "plan/routing.h"
#include "plan/schedule_file.h"

namespace tutti {
namespace {

constexpr char kTuningFormat[] = "tutti-tuning";
constexpr int kTuningVersion = 1;
constexpr size_t kMostTuningBytes = 16 << 20;

template <class... Args>
void demand(bool holds, fmt::format_string<Args...> complaint, Args&&... args) {
  if (!holds) throw std::invalid_argument(fmt::format(complaint, std::forward<Args>(args)...));
}

Tuning::Table tuningTableOf(const nlohmann::json& rows, const std::string& collective) {
  demand(rows.is_array(), "{} is not a list of sizes", collective);
  Tuning::Table table;
  for (const nlohmann::json& row : rows) {
    demand(row.at("block_bytes").is_number_unsigned(), "a block_bytes of {} is not a whole number", collective);
    const size_t bytes = row.at("block_bytes");
    demand(!table.contains(bytes), "{} has {} bytes twice", collective, bytes);
    auto& times = table[bytes];
    for (const auto& [name, time] : row.at("time_us").get<std::map<std::string, double>>()) {
      const std::optional<Tuning::AlgoProto> algoProto = algoProtoNamed(name);
      demand(algoProto.has_value(), "{:?} is not an algorithm and a protocol", name);
      demand(time > 0, "the time of {} for {} of {} bytes is not above 0", name, collective, bytes);
      // Any other would be written back as zero or infinity.
      demand(time > 1e-6 && time < 1e15, "the time of {} for {} of {} bytes cannot be true", name, collective, bytes);
      if (algoProto) times[*algoProto] = time;
    }
  }
  return table;
}

void parseTuning(const std::string& text, Tuning& tuning) {
  const auto document = nlohmann::json::parse(text);
  demand(document.contains("format") && document["format"] == kTuningFormat, "its \"format\" is not \"{}\"",
         kTuningFormat);
  demand(document.at("version") == kTuningVersion, "this Tutti reads only version {}", kTuningVersion);
  tuning.devices = document.at("devices").get<std::set<std::string>>();
  demand(document.at("jobs").is_object(), "\"jobs\" is not an object");
  for (const auto& [job, tables] : document["jobs"].items()) {
    demand(tables.is_object(), "the job {:?} is not an object", job);
    for (const auto& [name, rows] : tables.items()) {
      const std::optional<Collective> collective = collectiveNamed(name);
      // A table for Send or Recv could make the two ends of a transfer choose different protocols.
      demand(collective && (!info(*collective).pairwise || collective == Collective::allToAll),
             "{:?} is not a collective that has a choice of algorithm", name);
      if (collective) tuning.jobs[job][*collective] = tuningTableOf(rows, name);
    }
  }
}

}  // namespace

Tuning Tuning::read(const std::string& path) {
  Tuning tuning{path};
  if (path.empty()) return tuning;
  try {
    parseTuning(readFile(path, kMostTuningBytes), tuning);
  } catch (const std::exception& error) {
    throw Error(ncclInvalidUsage, fmt::format("{} cannot serve as a tuning file: {:.300}. `tutti tune` writes one.",
                                              path, asClause(error.what())));
  }
  return tuning;
}

std::string Tuning::toJson() const {
  using Ordered = nlohmann::ordered_json;
  Ordered document = {
      {"format", kTuningFormat}, {"version", kTuningVersion}, {"devices", devices}, {"jobs", Ordered::object()}};
  for (const auto& [job, tables] : jobs) {
    for (const auto& [collective, table] : tables) {
      for (const auto& [bytes, times] : table) {
        Ordered named = Ordered::object();
        for (const auto& [algoProto, time] : times) named[nameOf(algoProto)] = std::ceil(time * 1000 - 1e-6) / 1000;
        document["jobs"][job][info(collective).name].push_back({{"block_bytes", bytes}, {"time_us", named}});
      }
    }
  }
  return document.dump(1, ' ', false, Ordered::error_handler_t::replace) + "\n";
}

std::string Tuning::fingerprint() const {
  std::string text;
  for (const auto& [job, tables] : jobs) {
    for (const auto& [collective, table] : tables) {
      for (const auto& [bytes, times] : table) {
        text += fmt::format("{} {} {}", job, info(collective).name, bytes);
        for (const auto& [algoProto, time] : times) text += fmt::format("{} {}", nameOf(algoProto), time);
      }
    }
  }
  return fmt::format("{:016x}", std::hash<std::string>()(text));
}

void Tuning::requireDevice(const std::string& model) const {
  if (path.empty() || devices.contains(model)) return;
  throw Error(ncclInvalidUsage, fmt::format("The tuning file {} is from other hardware: it was measured on {:?}, and "
                                            "this is {:?}. Write another with `tutti tune` here.",
                                            path, fmt::to_string(fmt::join(devices, ", ")), model));
}

std::string describeJob(const ClusterTopology& topology, const Routing& routing) {
  const std::array transportNames = {"P2P", "P2P/IPC", "SHM", topology.networkIsRdma() ? "RDMA" : "TCP"};
  const PeerTable& table = topology.peerTable();
  const std::vector<int>& ring = routing.graphs().ring(0).ranks();
  std::set<std::string> links;
  std::set<std::string> gpus;
  for (size_t place = 0; place < ring.size(); ++place) {
    links.insert(transportNames[static_cast<int>(topology.transport(ring[place], ring[(place + 1) % ring.size()]))]);
    const PeerInfo& peer = table.peers[ring[place]];
    if (peer.device.backend == Backend::cuda) gpus.insert(peer.hostId + peer.device.uuid);
  }
  const bool isOneProcess =
      std::ranges::all_of(table.peers, [&](const PeerInfo& peer) { return peer.sharesProcess(table.peers[0]); });
  std::string text = fmt::format("{}, {}, {}, {}", counted(ring.size(), "rank"), counted(table.nodes.size(), "node"),
                                 gpus.empty() ? "host" : counted(gpus.size(), "GPU"),
                                 isOneProcess ? "one process" : "several processes");
  for (const std::string& link : links) text += ", " + link;
  const topo::NodeTopology& first = *topology.topologies()[0];
  if (!first.trivial) text += fmt::format(", {} paths", nameOf(first.ring.typeIntra));
  return text + (topology.allowsZeroCopy() ? ", zero copy, " : ", ") + counted(routing.channels(), "channel");
}

std::string nameOf(const Tuning::AlgoProto& algoProto) {
  return fmt::format("{} {}", algoProto.first, nameOf(algoProto.second));
}

std::optional<Tuning::AlgoProto> algoProtoNamed(std::string_view name) {
  const std::string algorithm(name.substr(0, name.find(' ')));
  const Algorithm* const row = algorithmNamed(algorithm);
  if (row != nullptr ? algorithm != row->name : !algorithm.starts_with(kCustomLabelPrefix)) return std::nullopt;
  for (const Protocol protocol : kProtocols) {
    if (name == nameOf(Tuning::AlgoProto{algorithm, protocol})) return Tuning::AlgoProto{algorithm, protocol};
  }
  return std::nullopt;
}

std::optional<double> interpolate(const Tuning::Table& table, const Tuning::AlgoProto& algoProto, size_t blockBytes) {
  const auto above = table.lower_bound(blockBytes);
  if (above == table.end() || !above->second.contains(algoProto)) return std::nullopt;
  if (above->first == blockBytes) return above->second.at(algoProto);
  if (above == table.begin() || !std::prev(above)->second.contains(algoProto)) return std::nullopt;
  const auto& [lowBytes, lowTimes] = *std::prev(above);
  const double share = static_cast<double>(blockBytes - lowBytes) / static_cast<double>(above->first - lowBytes);
  return std::lerp(lowTimes.at(algoProto), above->second.at(algoProto), share);
}

}  // namespace tutti
