// NCCL's algorithms and the costs of its kernels. Ring, Tree, PAT and its transfers have Tutti's schedules. NVLS and
// NVLSTree are formulas. docs/simulation.md says which measurements the constants were fitted to.
#include <algorithm>
#include <cmath>

#include "sim/libraries.h"

namespace tutti {
namespace {

// Times are in microseconds, and speeds in GB/s.
struct Generation {
  PerProtocol launch;
  PerProtocol hopOverNvlink;
  PerProtocol storeSpeed;  // Of one block.
};

constexpr Generation kAmpere{.launch = {7.5, 15.3, 17.5}, .hopOverNvlink = {1, 1.22, 5.85}, .storeSpeed = {12, 16, 30}};
constexpr Generation kHopper{
    .launch = {4.59, 9.73, 4.62}, .hopOverNvlink = {0.708, 2.69, 5.99}, .storeSpeed = {9.15, 25.8, 47.5}};
// No curve of Blackwell was at hand. Its blocks are assumed to keep up with links that are twice as fast.
constexpr double kBlackwellSpeedUp = 2;

constexpr PerProtocol kHopOverPcie = {1.5, 2.5, 3.8};
constexpr PerProtocol kHopOverNetwork = {5.29, 8, 10.6};
constexpr double kLoadWeight = 0.25;
constexpr double kWithLanes = 1.2;
constexpr double kTransfersWithLanes = 1.58;
constexpr double kLaunchOfTransfers = 2.5;
constexpr PerProtocol kBytesPerChannel = {1530, 8192, 29800};

constexpr double kNvlsLatency = 70.7;
constexpr double kNvlsSpeed = 297;  // On Hopper.
constexpr double kNvlsTreeHop = 60;
constexpr double kNvlsTreeEfficiency = 0.85;

// The data of one slot, by NCCL's default buffers. A ring under Simple fills two slots at a time.
constexpr std::array<size_t, 3> kSlotPayload = {32 * kKiB, 576'000, 512 * kKiB};
constexpr size_t kNetworkTransferSlice = 128 * kKiB;
constexpr int kMostNcclChannels = 32;
constexpr int kChannelsToNetworkPeer = 2;

class NcclModel {
 public:
  NcclModel(const Planner& planner, const ModelledJob& job, const Settings& settings, Collective collective,
            size_t blockBytes)
      : planner_(planner),
        topology_(planner.topology()),
        job_(job),
        settings_(settings),
        collective_(collective),
        blockBytes_(blockBytes),
        sm_(topology_.topologyOf(0).ranks[0].sm),
        speedUp_(sm_ >= 100 ? kBlackwellSpeedUp : 1) {}

  // As in Tutti, settings that would leave nothing are passed over.
  std::vector<Way> ways() {
    if (info(collective_).pairwise) {
      addSchedules("Pairwise", 1);
      return ways_;
    }
    addSchedules("Ring", info(collective_).rooted ? 1 : job_.ranks());
    // Within a node its cost model never prefers the tree.
    if (collective_ == Collective::allReduce &&
        (job_.nodes() > 1 || !planner_.constraints().allows(collective_, "Ring", Protocol::simple)))
      addSchedules("Tree", 1);
    if (info(collective_).chunksAreBlocks() && job_.ranks() == job_.nodes()) addSchedules("PAT", 1);
    if (collective_ == Collective::allReduce && hasNvls()) addNvls();
    std::vector<Way> allowed;
    std::ranges::copy_if(ways_, std::back_inserter(allowed), [&](const Way& way) {
      return planner_.constraints().allows(collective_, way.algorithm, way.protocol);
    });
    return allowed.empty() ? ways_ : allowed;
  }

 private:
  // It runs each channel that its search finds twice.
  int channels() const {
    const auto searched = static_cast<int>(topology_.topologyOf(0).ring.channels.size());
    return topology_.peerTable().channelBounds.applyTo(std::min(2 * searched, kMostNcclChannels));
  }

  KernelCost costOf(Protocol protocol) const {
    const auto index = static_cast<int>(protocol);
    const Generation& gpu = sm_ >= 89 ? kHopper : kAmpere;
    const double store = 1e-3 / (gpu.storeSpeed[index] * speedUp_);
    const bool isRdma = topology_.networkIsRdma();
    const double perMessage = networkMessage(isRdma);
    const double overNetwork = kHopOverNetwork[index] + (isRdma ? 0 : kHopOverTcp - kWireOfRdma) - perMessage;
    return {.launch = gpu.launch[index],
            .bufferLoad = store * kLoadWeight,
            .bufferStore = store,
            .slotLoad = store * kLoadWeight,
            .slotStore = store,
            .withLanes = kWithLanes,
            .payloadShare = kPayloadShare[index],
            .latency = {gpu.hopOverNvlink[index], gpu.hopOverNvlink[index], kHopOverPcie[index], overNetwork},
            .perNetworkMessage = perMessage,
            .slicesPerStep = 1};
  }

  void makeTransfers(Way& way, size_t& slice) const {
    ScheduleSet& schedules = way.schedules;
    schedules.lowering = Lowering::transfers;
    schedules.linkGroup = link_groups::kSendRecv;
    const int each = topology_.usesNetwork() ? kChannelsToNetworkPeer : 1;
    schedules.queues = collective_ == Collective::send ? 1 : std::min(job_.ranks() - 1, kMostNcclChannels / each);
    schedules.mostChannels = topology_.usesNetwork() ? each : kMostNcclChannels / schedules.queues;
    way.cost.launch += kLaunchOfTransfers;
    way.cost.withLanes = kTransfersWithLanes;
    way.cost.slicesPerStep = INT_MAX;
    if (topology_.usesNetwork()) slice = std::min(slice, kNetworkTransferSlice);
  }

  // `chunks` is how many the call is cut into, unless those are its blocks.
  void addSchedules(std::string_view name, int chunks) {
    const AlgorithmEntry& algorithm = *std::ranges::find(planner_.entries(), name, &AlgorithmEntry::label);
    for (const Protocol protocol : kProtocols) {
      const auto index = static_cast<int>(protocol);
      if (protocol == Protocol::ll128 && (name == "Pairwise" || !topology_.findPairWithoutWholeLines().empty()))
        continue;
      if (protocol != Protocol::simple && name == "PAT") continue;
      size_t slice = kSlotPayload[index];
      if (protocol == Protocol::simple)
        slice = std::max<int64_t>(settings_.integer("NCCL_BUFFSIZE").value_or(kSlots * slice) / kSlots, kKiB);
      Way way{.algorithm = std::string(name), .protocol = protocol, .cost = costOf(protocol)};
      if (name == "PAT") way.aggregation = aggregationFor(slice * channels() / blockBytes_, job_.ranks());
      way.schedules = schedulesOf(algorithm, planner_.routing().graphs(), collective_, way.aggregation);
      way.schedules.mostChannels = channels();
      if (name == "Pairwise") makeTransfers(way, slice);
      if (name == "Ring" && protocol == Protocol::simple) {
        slice *= 2;
        way.cost.slots /= 2;
        way.cost.slicesPerStep = 2;
      }
      const double chunkBytes = static_cast<double>(blockBytes_) / (info(collective_).chunksAreBlocks() ? 1 : chunks);
      way.channels = static_cast<int>(
          std::min<double>(std::ceil(chunkBytes / kBytesPerChannel[index]), way.schedules.mostChannels));
      way.sliceCapacity = [slice](const ScheduleForm& form) { return std::max<size_t>(slice / form.widestMessage, 1); };
      ways_.push_back(way);
    }
  }

  bool hasNvls() const {
    const std::vector<topo::NvLinks>& links = job_.machine.value().node.gpus[0].nvlinks;
    const bool isForbidden = settings_.isGiven("NCCL_NVLS_ENABLE") && !settings_.enabled("NCCL_NVLS_ENABLE");
    return sm_ >= 90 && job_.gpus > 2 && job_.ranks() == job_.gpus * job_.nodes() && !isForbidden &&
           !topology_.hasSlowPathInANode() &&
           std::ranges::count(links, topo::NvLinks::End::nvSwitch, &topo::NvLinks::end) > 0 &&
           (job_.nodes() == 1 ||
            (topology_.networkIsRdma() &&
             topology_.topologyOf(0).ranks[0].nics[topology_.topologyOf(0).ranks[0].nearestNics[0]].direct));
  }

  // A GPU sends its whole input to the switch, and its share of the sums. Between nodes each rail has a double tree.
  void addNvls() {
    const double kilobytes = static_cast<double>(blockBytes_) / 1000;
    const int nodes = job_.nodes();
    Timing timing{kNvlsLatency};
    double& onNvlink = timing.busyMicros[static_cast<int>(Resource::nvlink)];
    double& onNics = timing.busyMicros[static_cast<int>(Resource::nic)];
    onNvlink = kilobytes * (1 + 1.0 / job_.gpus) / (kNvlsSpeed * speedUp_);
    if (nodes > 1) {
      const topo::Graph& rings = topology_.topologyOf(0).ring;
      onNics = kilobytes * std::min(nodes - 1, 2) / rings.bandwidth(true);
      timing.micros += 2 * std::ceil(std::log2(nodes)) * (kNvlsTreeHop + rings.latencyInter);
    }
    timing.micros += std::max(onNvlink, onNics / kNvlsTreeEfficiency);
    ways_.push_back({.algorithm = nodes > 1 ? "NVLSTree" : "NVLS",
                     .protocol = Protocol::simple,
                     .channels = channels(),
                     .formula = timing});
  }

  const Planner& planner_;
  const ClusterTopology& topology_;
  const ModelledJob& job_;
  const Settings& settings_;
  Collective collective_;
  size_t blockBytes_;
  int sm_;
  double speedUp_;
  std::vector<Way> ways_;
};

}  // namespace

std::vector<Way> waysOfNccl(const Planner& planner, const ModelledJob& job, const Settings& settings,
                            Collective collective, size_t blockBytes) {
  return NcclModel(planner, job, settings, collective, blockBytes).ways();
}

}  // namespace tutti
