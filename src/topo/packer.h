// The inner step of the channel search: given one speed for all channels, it fits as many channels as it can into the
// capacity of a node's links. search.cpp runs it for several speeds, and keeps the best result.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "topo/graph.h"
#include "topo/paths.h"

namespace tutti::topo {

// Returns the routes that a channel uses: those between consecutive GPUs, followed either by the two to and from its
// NICs, or by the one that closes a ring.
std::vector<const Route*> routesOf(const Paths& paths, Shape shape, const Channel& channel);

// What a packing may use. `farthestGpu` and `farthestNic` are the farthest path types allowed to a GPU and to a NIC.
struct PackingRules {
  Shape shape = Shape::ring;
  bool usesNics = false;
  bool crossNic = false;
  PathType farthestGpu = PathType::sys;
  PathType farthestNic = PathType::sys;
  size_t maxChannels = kMaxChannels;
};

// A channel is a Hamiltonian path through the GPUs, so no fast method is sure to find the best packing. This one is a
// local search. fill() adds channels greedily, each by a short depth-first search, and perturb() tries to escape from a
// poor greedy choice. The random numbers have a fixed seed, and effort is counted in steps and not in time, so every
// machine gets the same result.
class Packer {
 public:
  // `speed` is the GB/s of each channel. Each test of a route adds one to `steps`, by which the caller limits the
  // effort.
  Packer(const Paths& paths, const PackingRules& rules, double speed, int64_t& steps);

  // Returns an upper bound on the channels of any packing.
  size_t bound() const { return bound_; }
  const std::vector<Channel>& channels() const { return channels_; }

  // Adds channels until no more is found.
  void fill();

  // Removes up to three channels, and fills again with random choices. If that gives fewer channels, it is undone.
  void perturb();

 private:
  using GpuSet = uint64_t;

  // A candidate for the next GPU or NIC of a channel. Candidates are compared field by field, and the best sorts first.
  struct Choice {
    PathType type;
    int64_t congestion;
    int64_t tieBreak;
    int gpu;
    int nic;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the 0 in the generated comparison for a pointer.
    auto operator<=>(const Choice&) const = default;
  };

  size_t findBound() const;
  int room(const Route::Hop& hop) const;
  int room(const Route& route, PathType farthest) const;
  void load(const Route& route, int times);
  void load(const Channel& channel, int times);
  int64_t randomIfPerturbing(int64_t usual);
  int64_t congestion(const Route& route) const;
  int64_t portUse(const Route::Hop& port) const;

  std::vector<Choice> entries();
  std::optional<Choice> bestExit(const Channel& channel, int gpu);
  std::pair<GpuSet, GpuSet> lastGpus(const Channel& channel);
  bool extend(Channel& channel, GpuSet left, GpuSet lasts);
  bool addChannel();

  const Paths& paths_;
  PackingRules rules_;
  double speed_;
  int64_t& steps_;
  std::vector<double> free_;  // For each link, the capacity that is left, in units of one channel.
  size_t bound_;
  std::vector<Channel> channels_;
  int visitsLeft_ = 0;
  bool perturbing_ = false;
  std::minstd_rand random_;
};

}  // namespace tutti::topo
