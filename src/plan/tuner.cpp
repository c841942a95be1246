#include "plan/tuner.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "exec/work.h"
#include "plan/selection.h"
#include "transport/net/plugin/net_plugin.h"

namespace tutti {
namespace {

constexpr PluginKind kTunerKind{"tuner", "NCCL_TUNER_PLUGIN", "ncclTunerPlugin_v", {6, 5, 4}};

// The rows of the table, by the names of the algorithms.
constexpr std::array<std::string_view, NCCL_NUM_ALGORITHMS> kTableRows = {
    "Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"};

static_assert(static_cast<int>(Collective::allReduce) == ncclFuncAllReduce &&
              static_cast<int>(Protocol::simple) == NCCL_PROTO_SIMPLE);

}  // namespace

PluginProbe probeTuner(const Settings& settings) {
  const std::string value = settings.text("NCCL_TUNER_PLUGIN");
  if (equalsIgnoringCase(value, "none")) return {};
  PluginProbe own = probePlugin(kTunerKind, value);
  if (own.handle != nullptr) return own;
  const NetPluginProbe* const net = usableNetPlugin(settings, settings.text("NCCL_NET"));
  PluginProbe inNetPlugin = net != nullptr ? probePlugin(kTunerKind, net->path) : PluginProbe();
  return inNetPlugin.isUsable() ? inNetPlugin : own;
}

std::unique_ptr<Tuner> Tuner::open(const Planner& planner, uint64_t communicator, const Settings& settings) {
  PluginProbe plugin = probeTuner(settings);
  if (plugin.isUsable()) {
    std::unique_ptr<Tuner> tuner(new Tuner(planner, plugin));
    const ncclResult_t result = tuner->start(communicator);
    if (result == ncclSuccess) {
      logInfo(Subsystem::init, "TUNER/Plugin: Using {}", plugin.describe());
      return tuner;
    }
    plugin.problem =
        fmt::format("The tuner plugin {} failed to start, with result {}.", plugin.describe(), int{result});
  }
  if (!plugin.problem.empty() && isFirstMention(plugin.problem))
    logWarning(plugin.problem + " The cost model decides.");
  return nullptr;
}

ncclResult_t Tuner::start(uint64_t communicator) {
  const Nodes& nodes = planner_.topology().peerTable().nodes;
  const auto [smallest, largest] = std::ranges::minmax(nodes, {}, &std::vector<int>::size);
  domains_ = {static_cast<int>(nodes.size()), static_cast<int>(smallest.size()), static_cast<int>(largest.size())};
  const size_t ranks = planner_.topology().ranks();
  const ncclResult_t result = plugin_.version == 4 ? functions().init(ranks, nodes.size(), logForPlugin, &context_)
                                                   : static_cast<const ncclTuner_v5_t*>(plugin_.table)
                                                         ->init(&context_, communicator, ranks, nodes.size(),
                                                                logForPlugin, &domains_, &constants_);
  hasStarted_ = result == ncclSuccess;
  return result;
}

Tuner::~Tuner() {
  if (hasStarted_) functions().destroy(context_);
}

const Tuner::Costs& Tuner::costsOf(const PlanRequest& request) {
  Costs& costs = costs_[scramble(request.blockBytes * 8 + static_cast<size_t>(request.collective)) % costs_.size()];
  if (costs.request == request) return costs;
  const std::vector<Planner::Candidate> candidates = planner_.candidates(request);
  costs = {.request = request, .bestOtherMicros = std::numeric_limits<double>::infinity()};
  for (auto& row : costs.table) row.fill(NCCL_ALGO_PROTO_IGNORE);
  for (const Planner::Candidate& candidate : candidates) {
    const Plan& plan = candidate.plan;
    const double micros = candidate.measuredMicros.value_or(plan.micros());
    const size_t row = std::ranges::find(kTableRows, plan.algorithm->row.name) - kTableRows.begin();
    if (row < kTableRows.size() && candidate.mayBeMeasured()) {
      costs.table[row][static_cast<int>(plan.protocol)] = static_cast<float>(micros);
      costs.selections[row][static_cast<int>(plan.protocol)] = selectionOf(*plan.algorithm, plan.protocol);
    } else if (!candidate.exclusion && micros < costs.bestOtherMicros) {
      costs.bestOtherMicros = micros;
      costs.bestOther = selectionOf(*plan.algorithm, plan.protocol);
    }
  }
  return costs;
}

// An entry that could not run stays out, whatever the plugin has written there.
Selection Tuner::winnerOf(const Costs& costs, const Table& edited) {
  Selection winner = costs.bestOther;
  double least = costs.bestOtherMicros;
  for (size_t row = 0; row < edited.size(); ++row) {
    for (size_t protocol = 0; protocol < edited[row].size(); ++protocol) {
      const float micros = edited[row][protocol];
      if (costs.selections[row][protocol] == 0 || !(micros >= 0 && micros < least)) continue;
      least = micros;
      winner = costs.selections[row][protocol];
    }
  }
  return winner;
}

CallConstraints Tuner::advise(const PlanRequest& request, Circumstances circumstances) {
  CallConstraints constraints = request.constraints;
  const CollectiveInfo& about = info(request.collective);
  const int ranks = planner_.topology().ranks();
  if (about.pairwise || ranks == 1) return constraints;
  const std::scoped_lock lock(mutex_);
  const Costs& costs = costsOf(request);
  Table edited = costs.table;
  int channels = 0;
  const ncclResult_t result = functions().getCollInfo(
      context_, static_cast<ncclFunc_t>(request.collective), request.blockBytes * about.blocks(ranks),
      circumstances.callsInGroup, reinterpret_cast<float**>(edited.data()), NCCL_NUM_ALGORITHMS, NCCL_NUM_PROTOCOLS,
      circumstances.isRegistered ? 1 : 0, &channels);
  if (result != ncclSuccess) {
    const std::string text = fmt::format("The tuner plugin {} failed on {}, with result {}. The cost model decides.",
                                         plugin_.describe(), about.name, int{result});
    if (isFirstMention(text)) logWarning(text);
    return constraints;
  }
  if (constraints.selection == 0 && edited != costs.table) constraints.selection = winnerOf(costs, edited);
  if (channels > 0 && constraints.leastChannels == 0 && constraints.mostChannels == 0)
    constraints.leastChannels = constraints.mostChannels = static_cast<uint8_t>(std::min(channels, kMaxChannels));
  return constraints;
}

}  // namespace tutti
