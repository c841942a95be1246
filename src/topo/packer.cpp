#include "topo/packer.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/arithmetic.h"

namespace tutti::topo {
namespace {

// A tolerance, so that floating-point error does not lose a channel when the speed divides a capacity exactly.
constexpr double kSlack = 1e-6;

// A depth-first search that does not succeed early seldom succeeds at all. So each is limited to a few visits for each
// GPU, and a channel is tried from several entries instead.
constexpr int kVisitsPerGpu = 6;
constexpr int kEntriesTried = 16;

constexpr uint64_t bitOf(int gpu) { return uint64_t{1} << gpu; }

}  // namespace

std::vector<const Route*> routesOf(const Paths& paths, Shape shape, const Channel& channel) {
  const std::vector<int>& order = channel.order;
  std::vector<const Route*> routes;
  for (size_t hop = 1; hop < order.size(); ++hop) routes.push_back(&paths.gpuToGpu[order[hop - 1]][order[hop]].used);
  if (channel.entry != kNone) {
    routes.push_back(&paths.nicToGpu[channel.entry][order.front()].used);
    routes.push_back(&paths.gpuToNic[shape == Shape::ring ? order.back() : order.front()][channel.exit].used);
  } else if (shape == Shape::ring) {
    routes.push_back(&paths.gpuToGpu[order.back()][order.front()].used);
  }
  return routes;
}

Packer::Packer(const Paths& paths, const PackingRules& rules, double speed, int64_t& steps)
    : paths_(paths), rules_(rules), speed_(speed), steps_(steps) {
  for (const Link& link : paths.links) free_.push_back(link.capacity / speed);
  bound_ = findBound();
}

// The bound counts the room on the first link of each route. A ring leaves every GPU once, and a chain leaves all but
// one. In a job of several nodes, each channel also enters through a NIC's port, and passes once from a GPU to a NIC.
size_t Packer::findBound() const {
  const auto total = [&](const std::map<int, int>& roomByLink) {
    int64_t sum = 0;
    for (const auto& [link, count] : roomByLink) sum += count;
    return sum;
  };
  const auto addFirstLink = [&](std::map<int, int>& roomByLink, const Route& route, PathType farthest) {
    if (route.hops.empty() || room(route, farthest) == 0) return;
    const Route::Hop& first = route.hops.front();
    roomByLink[first.link] = std::max(roomByLink[first.link], room(first));
  };
  auto bound = static_cast<int64_t>(rules_.maxChannels);
  int64_t allExits = 0;
  std::map<int, int> ports;
  std::map<int, int> gpuEnds;
  for (int gpu = 0; gpu < paths_.gpuCount(); ++gpu) {
    std::map<int, int> exits;
    for (const Path& path : paths_.gpuToGpu[gpu]) addFirstLink(exits, path.used, rules_.farthestGpu);
    for (int nic = 0; rules_.usesNics && nic < paths_.nicCount(); ++nic) {
      const Route& route = paths_.gpuToNic[gpu][nic].used;
      addFirstLink(exits, route, rules_.farthestNic);
      addFirstLink(gpuEnds, route, rules_.farthestNic);
      addFirstLink(ports, paths_.nicToGpu[nic][gpu].used, rules_.farthestNic);
    }
    if (rules_.shape == Shape::ring) bound = std::min(bound, total(exits));
    allExits += total(exits);
  }
  if (paths_.gpuCount() > 1) bound = std::min(bound, allExits / (paths_.gpuCount() - 1));
  return rules_.usesNics ? std::min({bound, total(ports), total(gpuEnds)}) : bound;
}

int Packer::room(const Route::Hop& hop) const {
  return static_cast<int>(std::min(free_[hop.link] / hop.load + kSlack, 1e6));
}

// Returns how many more channels the route can carry, or 0 if its type is beyond `farthest`.
int Packer::room(const Route& route, PathType farthest) const {
  ++steps_;
  if (route.type > farthest || route.bandwidth + kSlack < speed_) return 0;
  int least = INT32_MAX;
  for (const Route::Hop& hop : route.hops) least = std::min(least, room(hop));
  return least;
}

// Takes the capacity for `times` channels from each link of the route. A negative number gives capacity back.
void Packer::load(const Route& route, int times) {
  for (const Route::Hop& hop : route.hops) free_[hop.link] -= times * hop.load;
}

void Packer::load(const Channel& channel, int times) {
  for (const Route* route : routesOf(paths_, rules_.shape, channel)) load(*route, times);
}

int64_t Packer::randomIfPerturbing(int64_t usual) { return perturbing_ ? static_cast<int64_t>(random_()) : usual; }

// Scores a route so that one with more free capacity sorts first, which spreads the channels over all links. The last
// link, into the next GPU, is left out, because the channel has to enter every GPU anyway.
int64_t Packer::congestion(const Route& route) const {
  int64_t sum = room(route.hops.front());
  for (size_t hop = 1; hop + 1 < route.hops.size(); ++hop) sum += room(route.hops[hop]);
  return -sum;
}

// Returns how much of a NIC port's bandwidth is in use, in thousandths.
int64_t Packer::portUse(const Route::Hop& port) const {
  return std::llround(1000 * (1 - free_[port.link] * speed_ / paths_.links[port.link].capacity));
}

// Returns the places where a channel could start, best first: a GPU, and in a job of several nodes the NIC that feeds
// it.
std::vector<Packer::Choice> Packer::entries() {
  std::vector<Choice> choices;
  const int gpus = paths_.gpuCount();
  if (!rules_.usesNics) {
    // A closed ring is the same from any start, so it starts at GPU 0. Chains start at each GPU in turn, so that the
    // outgoing links that the last GPU leaves unused are a different GPU's each time.
    const int starts = rules_.shape == Shape::ring ? 1 : gpus;
    for (int gpu = 0; gpu < starts; ++gpu) {
      choices.push_back({.type = PathType::loc,
                         .congestion = randomIfPerturbing(0),
                         .tieBreak = wrap(gpu - static_cast<int>(channels_.size()), gpus),
                         .gpu = gpu,
                         .nic = kNone});
    }
  }
  for (int nic = 0; rules_.usesNics && nic < paths_.nicCount(); ++nic) {
    for (int gpu = 0; gpu < gpus; ++gpu) {
      const Path& path = paths_.nicToGpu[nic][gpu];
      const int left = room(path.used, rules_.farthestNic);
      if (left <= 0) continue;
      choices.push_back({.type = path.shortest.type,
                         .congestion = portUse(path.used.hops.front()),
                         .tieBreak = randomIfPerturbing(-left),
                         .gpu = gpu,
                         .nic = nic});
    }
  }
  std::ranges::sort(choices);
  return choices;
}

// Returns the best way for the channel to leave the node from `gpu`, or to close its ring from there. There is none if
// the links are full.
std::optional<Packer::Choice> Packer::bestExit(const Channel& channel, int gpu) {
  if (!rules_.usesNics) {
    const Route& closing = paths_.gpuToGpu[gpu][channel.order.front()].used;
    if (rules_.shape == Shape::ring && room(closing, rules_.farthestGpu) == 0) return std::nullopt;
    return Choice{.type = PathType::loc, .gpu = gpu, .nic = kNone};
  }
  std::optional<Choice> best;
  const bool crosses = rules_.crossNic && rules_.shape == Shape::ring;
  for (int nic = 0; nic < paths_.nicCount(); ++nic) {
    if (!crosses && nic != channel.entry) continue;
    const Path& path = paths_.gpuToNic[gpu][nic];
    const int left = room(path.used, rules_.farthestNic);
    const int64_t use = nic == channel.entry ? -1 : portUse(path.used.hops.back());
    const Choice choice{.type = path.shortest.type, .congestion = use, .tieBreak = -left, .gpu = gpu, .nic = nic};
    if (left > 0 && (!best || choice < *best)) best = choice;
  }
  return best;
}

// Returns two sets of GPUs at which the channel could end: those with the best exit, and all that have any exit.
std::pair<Packer::GpuSet, Packer::GpuSet> Packer::lastGpus(const Channel& channel) {
  const int first = channel.order.front();
  if (rules_.shape == Shape::tree || paths_.gpuCount() == 1) {
    const GpuSet any = bestExit(channel, first) ? ~GpuSet{0} : 0;
    return {any, any};
  }
  std::map<std::pair<PathType, int64_t>, GpuSet> byMerit;
  GpuSet all = 0;
  for (int gpu = 0; gpu < paths_.gpuCount(); ++gpu) {
    const std::optional<Choice> exit = gpu == first ? std::nullopt : bestExit(channel, gpu);
    if (!exit) continue;
    byMerit[{exit->type, exit->congestion}] |= bitOf(gpu);
    all |= bitOf(gpu);
  }
  if (all == 0 || (perturbing_ && random_() % 2 == 0)) return {all, all};
  return {byMerit.begin()->second, all};
}

// The depth-first search. It extends the channel through all the GPUs in `left`, keeping one of `lastCandidates` for
// the end, and returns whether it succeeded. Either way, it restores the links' free capacity before it returns.
bool Packer::extend(Channel& channel, GpuSet left, GpuSet lastCandidates) {
  const int at = channel.order.back();
  if (left == 0) {
    const std::optional<Choice> exit = bestExit(channel, rules_.shape == Shape::ring ? at : channel.order.front());
    if (exit) channel.exit = exit->nic;
    return exit.has_value();
  }
  if (--visitsLeft_ < 0) return false;

  std::vector<Choice> choices;
  for (int gpu = 0; gpu < paths_.gpuCount(); ++gpu) {
    const GpuSet rest = left & ~bitOf(gpu);
    if (rest == left || (rest != 0 && (rest & lastCandidates) == 0)) continue;
    const Path& path = paths_.gpuToGpu[at][gpu];
    if (room(path.used, rules_.farthestGpu) == 0) continue;
    choices.push_back({.type = path.used.type,
                       .congestion = randomIfPerturbing(congestion(path.used)),
                       .tieBreak = wrap(gpu - at, paths_.gpuCount()),
                       .gpu = gpu});
  }
  std::ranges::sort(choices);
  for (const Choice& choice : choices) {
    const Route& route = paths_.gpuToGpu[at][choice.gpu].used;
    load(route, 1);
    channel.order.push_back(choice.gpu);
    const bool found = extend(channel, left & ~bitOf(choice.gpu), lastCandidates);
    load(route, -1);
    if (found) return true;
    channel.order.pop_back();
    if (visitsLeft_ < 0) break;
  }
  return false;
}

bool Packer::addChannel() {
  const GpuSet all = ~GpuSet{0} >> (64 - paths_.gpuCount());
  const Route noRoute;
  int tried = 0;
  for (const Choice& entry : entries()) {
    Channel channel{entry.nic, {entry.gpu}};
    const Route& entryRoute = entry.nic == kNone ? noRoute : paths_.nicToGpu[entry.nic][entry.gpu].used;
    load(entryRoute, 1);
    const auto endsAtOneOf = [&](GpuSet lastCandidates) {
      visitsLeft_ = kVisitsPerGpu * paths_.gpuCount();
      return lastCandidates != 0 && extend(channel, all & ~bitOf(entry.gpu), lastCandidates);
    };
    const auto [best, any] = lastGpus(channel);
    const bool found = endsAtOneOf(best) || (any != best && endsAtOneOf(any));
    load(entryRoute, -1);
    if (found) {
      load(channels_.emplace_back(std::move(channel)), 1);
      return true;
    }
    if (any != 0 && ++tried == kEntriesTried) break;
  }
  return false;
}

void Packer::fill() {
  while (channels_.size() < bound_ && addChannel()) continue;
}

void Packer::perturb() {
  const std::vector<Channel> channelsBefore = channels_;
  const std::vector<double> freeBefore = free_;
  for (size_t count = 1 + random_() % 3; count > 0 && !channels_.empty(); --count) {
    const auto removed = channels_.begin() + random_() % channels_.size();
    load(*removed, -1);
    channels_.erase(removed);
  }
  perturbing_ = true;
  fill();
  if (channels_.size() >= channelsBefore.size()) return;
  channels_ = channelsBefore;
  free_ = freeBefore;
}

}  // namespace tutti::topo
