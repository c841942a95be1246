#include "topo/search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "topo/packer.h"

namespace tutti::topo {
namespace {

// Farther paths and crossed NICs add latency, so they are used only if they multiply the bandwidth by this much.
constexpr double kMinGainForFartherPaths = 1.05;
// A NIC that is near no GPU usually serves storage, often on another fabric. It must multiply the bandwidth by this
// much.
constexpr double kMinGainForFarNics = 2;
// The farthest path to a NIC that counts as near. It is also the farthest that has GPUDirect RDMA by default.
constexpr PathType kNear = PathType::p2c;
// Bandwidths within this factor of each other count as equal.
constexpr double kTie = 1.001;

// Limits on the effort for one graph, in the Packer's steps. After kMaxStepsToPerturb no packing is perturbed, and
// after kMaxSteps no further speed is tried.
constexpr int64_t kMaxStepsToPerturb = 500'000;
constexpr int64_t kMaxSteps = 1'000'000;
constexpr int64_t kStepsPerPacking = 40'000;
constexpr int kPerturbationsPerPacking = 300;

// Sets the graph's speed to the highest at which no link is overloaded, and records the farthest path types that it
// uses.
void computeSpeed(Graph& graph, const Paths& paths) {
  std::vector<double> loads(paths.links.size());
  double speed = paths.channelLimit;
  for (const Channel& channel : graph.channels) {
    const std::vector<const Route*> routes = routesOf(paths, graph.shape, channel);
    for (size_t index = 0; index < routes.size(); ++index) {
      const bool facesNic = channel.entry != kNone && index + 2 >= routes.size();
      PathType& worst = facesNic ? graph.typeInter : graph.typeIntra;
      worst = std::max(worst, routes[index]->type);
      speed = std::min(speed, routes[index]->bandwidth);
      for (const Route::Hop& hop : routes[index]->hops) loads[hop.link] += hop.load;
    }
  }
  for (size_t link = 0; link < loads.size(); ++link) {
    if (loads[link] > 0) speed = std::min(speed, paths.links[link].capacity / loads[link]);
  }
  graph.speedIntra = graph.speedInter = speed;
}

// Drops the channels beyond the maximum, or repeats the channels until there are as many as the minimum.
void applyBounds(std::vector<Channel>& channels, const SearchOptions& options) {
  if (std::ssize(channels) > options.maxChannels) channels.resize(options.maxChannels);
  for (size_t next = 0; std::ssize(channels) < options.minChannels; ++next) channels.push_back(Channel(channels[next]));
}

size_t countNics(const Graph& graph) {
  std::set<int> nics;
  for (const Channel& channel : graph.channels) nics.insert(channel.entry);
  return nics.size();
}

// Ranks graphs of equal bandwidth: more NICs is better, and then fewer channels.
auto meritOf(const Graph& graph) { return std::pair(countNics(graph), -std::ssize(graph.channels)); }

void attachNearestNics(Channel& channel, Shape shape, size_t channelIndex, const Paths& paths, CrossNic crossNic) {
  const auto nearest = [&](int gpu) {
    const std::vector<int> nics = paths.nearestNics(gpu);
    return nics[channelIndex % nics.size()];
  };
  channel.entry = nearest(channel.order.front());
  channel.exit = shape == Shape::ring && crossNic != CrossNic::no ? nearest(channel.order.back()) : channel.entry;
}

class Search {
 public:
  Search(const Paths& paths, Shape shape, bool usesNics, const SearchOptions& options)
      : paths_(paths), shape_(shape), usesNics_(usesNics), options_(options) {}

  // Tries the nearest paths first, and allows farther ones step by step.
  Graph run() {
    Graph best{shape_};
    for (const PackingRules& rules : allRules()) {
      Graph graph = bestWithin(rules, best.bandwidth() * kMinGainForFartherPaths);
      if (!graph.channels.empty()) best = std::move(graph);
    }
    return best.channels.empty() ? inGivenOrder() : best;
  }

 private:
  Graph graphOf(std::vector<Channel> channels) const {
    Graph graph{shape_, std::move(channels)};
    applyBounds(graph.channels, options_);
    computeSpeed(graph, paths_);
    return graph;
  }

  // Returns one channel through the GPUs in the order of their indexes. It serves a single GPU with no network, and is
  // the fall-back if the search finds nothing.
  Graph inGivenOrder() const {
    Channel channel;
    for (int gpu = 0; gpu < paths_.gpuCount(); ++gpu) channel.order.push_back(gpu);
    if (usesNics_) attachNearestNics(channel, shape_, 0, paths_, options_.crossNic);
    return graphOf({channel});
  }

  static std::set<PathType> typesOf(const std::vector<std::vector<Path>>& table) {
    std::set<PathType> types;
    for (const std::vector<Path>& row : table) {
      for (const Path& path : row) types.insert(path.used.type);
    }
    types.erase(PathType::dis);
    return types;
  }

  // Returns whether paths no farther than `farthest` connect all the GPUs.
  bool connects(PathType farthest) const {
    std::vector<int> reached = {0};
    for (size_t next = 0; next < reached.size(); ++next) {
      for (int gpu = 0; gpu < paths_.gpuCount(); ++gpu) {
        const bool near = paths_.gpuToGpu[reached[next]][gpu].used.type <= farthest;
        if (near && std::ranges::count(reached, gpu) == 0) reached.push_back(gpu);
      }
    }
    return std::ssize(reached) == paths_.gpuCount();
  }

  // Returns the rules to try, from the strictest to the loosest.
  std::vector<PackingRules> allRules() const {
    const bool mayCross = usesNics_ && shape_ == Shape::ring && paths_.nicCount() > 1;
    std::vector<bool> crossings = {mayCross && options_.crossNic == CrossNic::yes};
    if (mayCross && options_.crossNic == CrossNic::ifFaster) crossings.push_back(true);
    std::vector<PackingRules> all;
    for (const bool crossNic : crossings) {
      for (const PathType gpuType : typesOf(paths_.gpuToGpu)) {
        if (!connects(gpuType)) continue;
        for (const PathType nicType : usesNics_ ? typesOf(paths_.gpuToNic) : std::set{PathType::loc}) {
          all.push_back({.shape = shape_,
                         .usesNics = usesNics_,
                         .crossNic = crossNic,
                         .farthestGpu = gpuType,
                         .farthestNic = nicType,
                         .maxChannels = static_cast<size_t>(options_.maxChannels)});
        }
      }
    }
    // Crossing NICs is a lesser evil than losing GPUDirect RDMA.
    std::stable_partition(all.begin(), all.end(), [](const PackingRules& rules) { return rules.farthestNic <= kNear; });
    return all;
  }

  // Returns the channel speeds to try, fastest first. The best speed saturates some link, so each candidate is a link's
  // capacity divided by a whole number. Dividing by one more than the least number is tried too, because on an NVLink
  // mesh the channels must come in pairs.
  std::set<double, std::greater<>> speedsFor(const PackingRules& rules) const {
    std::set<double> capacities;
    const auto collect = [&](const std::vector<std::vector<Path>>& table, PathType farthest) {
      for (const std::vector<Path>& row : table) {
        for (const Path& path : row) {
          if (path.used.type > farthest) continue;
          for (const Route::Hop& hop : path.used.hops) capacities.insert(paths_.links[hop.link].capacity / hop.load);
        }
      }
    };
    collect(paths_.gpuToGpu, rules.farthestGpu);
    if (usesNics_) collect(paths_.gpuToNic, rules.farthestNic);
    std::set<double, std::greater<>> speeds;
    for (const double capacity : capacities) {
      const double parts = std::ceil(capacity / paths_.channelLimit / kTie);
      speeds.insert(
          {capacity / parts, capacity / (parts + 1), capacity / std::max<double>(parts, options_.minChannels)});
    }
    return speeds;
  }

  size_t nicsWithin(PathType farthest) const {
    const auto isNear = [farthest](const Path& path) { return path.used.type <= farthest; };
    const auto isNearSomeGpu = [&](const std::vector<Path>& row) { return std::ranges::any_of(row, isNear); };
    return usesNics_ ? std::ranges::count_if(paths_.nicToGpu, isNearSomeGpu) : 0;
  }

  // Returns the best graph under these rules, or one with no channels if none carries more than `floor` GB/s. It first
  // fills a packing at each speed, and then perturbs those whose upper bound could still beat the best.
  Graph bestWithin(PackingRules rules, double floor) {
    Graph best{shape_};
    const auto isFaster = [&](double bandwidth) { return bandwidth > std::max(floor, best.bandwidth() * kTie); };
    const auto consider = [&](const Packer& packer) {
      if (packer.channels().empty()) return;
      Graph graph = graphOf(packer.channels());
      const bool ties = !best.channels.empty() && graph.bandwidth() * kTie > best.bandwidth();
      if (isFaster(graph.bandwidth()) || (ties && meritOf(graph) > meritOf(best))) best = std::move(graph);
    };

    std::vector<std::pair<double, Packer>> unfinished;
    for (const double speed : speedsFor(rules)) {
      if (steps_ > kMaxSteps) break;
      Packer packer(paths_, rules, speed, steps_);
      const double upperBound = speed * static_cast<double>(packer.bound());
      if (!isFaster(upperBound)) continue;
      packer.fill();
      consider(packer);
      unfinished.emplace_back(upperBound, std::move(packer));
    }
    for (auto& [upperBound, packer] : unfinished) {
      if (!isFaster(upperBound)) continue;
      improve(packer);
      consider(packer);
    }

    // If the bottleneck is inside the node, the best graph may leave NICs unused. Try the same total bandwidth with one
    // channel for each NIC.
    rules.maxChannels = std::min(rules.maxChannels, nicsWithin(rules.farthestNic));
    if (!best.channels.empty() && countNics(best) < rules.maxChannels) {
      Packer packer(paths_, rules, best.bandwidth() / static_cast<double>(rules.maxChannels), steps_);
      packer.fill();
      improve(packer);
      consider(packer);
    }
    return best;
  }

  void improve(Packer& packer) const {
    const int64_t limit = std::min(steps_ + kStepsPerPacking, kMaxStepsToPerturb);
    for (int round = 0; round < kPerturbationsPerPacking && steps_ < limit; ++round) {
      if (packer.channels().size() == packer.bound()) return;
      packer.perturb();
    }
  }

  const Paths& paths_;
  Shape shape_;
  bool usesNics_;
  SearchOptions options_;
  int64_t steps_ = 0;
};

// Returns the paths without the NICs that are near no GPU, unless those are none or all.
std::optional<Paths> withoutFarNics(Paths paths) {
  int far = 0;
  for (int nic = 0; nic < paths.nicCount(); ++nic) {
    if (std::ranges::any_of(paths.nicToGpu[nic], [](const Path& path) { return path.shortest.type <= kNear; }))
      continue;
    ++far;
    for (int gpu = 0; gpu < paths.gpuCount(); ++gpu) paths.disconnect(gpu, nic);
  }
  return far > 0 && far < paths.nicCount() ? std::optional(std::move(paths)) : std::nullopt;
}

// Orders the channels so that the GPUs take turns at being entered. A call that uses only the first few channels then
// does not send them all over the PCIe link of one GPU that has several NICs.
void takeGpusInTurn(std::vector<Channel>& channels) {
  std::map<int, int> entries;
  std::multimap<int, Channel> byRound;
  for (const Channel& channel : channels) byRound.emplace(entries[channel.order.front()]++, channel);
  std::ranges::transform(byRound, channels.begin(), [](const auto& each) { return each.second; });
}

Graph search(const Paths& paths, Shape shape, bool usesNics, const SearchOptions& options) {
  Graph graph = Search(paths, shape, usesNics, options).run();
  if (const std::optional<Paths> near = usesNics ? withoutFarNics(paths) : std::nullopt) {
    Graph nearGraph = Search(*near, shape, usesNics, options).run();
    if (nearGraph.typeInter != PathType::dis && graph.bandwidth() * kTie < kMinGainForFarNics * nearGraph.bandwidth())
      return nearGraph;
  }
  return graph;
}

// Adapts a graph from a file to the job, by adding or removing its NICs and applying the bounds on channels. The file's
// speeds are kept unless its NICs changed or channels were repeated.
void adapt(Graph& graph, const Paths& paths, bool usesNics, const SearchOptions& options) {
  bool changed = std::ssize(graph.channels) < options.minChannels || graph.speedIntra == 0;
  for (size_t index = 0; index < graph.channels.size(); ++index) {
    Channel& channel = graph.channels[index];
    if (usesNics == (channel.entry != kNone)) continue;
    changed = true;
    channel.entry = channel.exit = kNone;
    if (usesNics) attachNearestNics(channel, graph.shape, index, paths, options.crossNic);
  }
  applyBounds(graph.channels, options);
  if (!changed) return;
  graph.typeIntra = graph.typeInter = PathType::loc;
  computeSpeed(graph, paths);
}

}  // namespace

Graphs searchGraphs(const Paths& paths, bool multiNode, const SearchOptions& options, Graphs given) {
  if (paths.gpuCount() == 0) return given;
  const bool usesNics = multiNode && paths.nicCount() > 0;
  const auto searchOrAdapt = [&](Graph& graph, const SearchOptions& bounds) {
    if (graph.channels.empty()) {
      graph = search(paths, graph.shape, usesNics, bounds);
      if (usesNics) takeGpusInTurn(graph.channels);
    } else {
      adapt(graph, paths, usesNics, bounds);
    }
  };
  SearchOptions bounds = options;
  bounds.minChannels = std::clamp(options.minChannels, 1, kMaxChannels);
  bounds.maxChannels = std::clamp(options.maxChannels, bounds.minChannels, kMaxChannels);
  searchOrAdapt(given.ring, bounds);
  if (given.tree.channels.empty()) bounds.minChannels = bounds.maxChannels = std::ssize(given.ring.channels);
  searchOrAdapt(given.tree, bounds);
  return given;
}

}  // namespace tutti::topo
