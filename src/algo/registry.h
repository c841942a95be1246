// The built-in algorithms. Each is a function that makes a schedule, and a row of the table in registry.cpp.
// Its links, its cost, its pictures and the kernel that runs it are all derived from that schedule.
#pragma once

#include <climits>
#include <span>
#include <string_view>

#include "algo/channel_graphs.h"
#include "algo/schedule.h"
#include "base/enum_set.h"
#include "base/protocol.h"

namespace tutti {

inline constexpr EnumSet kAllProtocols = {Protocol::ll, Protocol::ll128, Protocol::simple};
// Between the sizes that suit LL and those that suit zero copy, the all-pairs kernels leave no room for LL128.
inline constexpr EnumSet kAllPairsProtocols = {Protocol::ll, Protocol::simple};

// Whose schedule is wanted, and for what.
struct ScheduleRequest {
  const ChannelGraphs& graphs;
  Collective collective;
  int rank;
  int root = 0;  // For Send and Recv, the peer.
  int channel = 0;
  int aggregation = INT_MAX;  // How many chunks a message has room for. See Algorithm::aggregates.

  int ranks() const { return graphs.ranks(); }
};

using ScheduleFunction = Schedule(const ScheduleRequest&);
// Says, as a clause, why an algorithm cannot serve ranks that lie so. It is empty if it can.
using ObstacleFunction = std::string(const ChannelGraphs&, Collective);

struct Algorithm {
  const char* name;  // Its word in NCCL_ALGO, `tutti show --algo` and tuning files.
  ScheduleFunction* schedule;
  EnumSet<Collective> collectives;
  Graph graph;
  EnumSet<Protocol> protocols = kAllProtocols;
  const char* family = name;  // A word that selects this row together with others. Logs show it.
  // If so, its schedule follows the request's aggregation: long messages and few steps for a small call, and the
  // reverse for a large one. Any other schedule is the same at every size.
  bool aggregates = false;
  int leastRanks = 2;
  int mostRanks = INT_MAX;
  ObstacleFunction* obstacle = nullptr;

  bool serves(Collective collective, int ranks) const {
    return collectives.contains(collective) && ranks >= leastRanks && ranks <= mostRanks;
  }
  std::string whyNot(const ChannelGraphs& graphs, Collective collective) const {
    return obstacle != nullptr ? obstacle(graphs, collective) : std::string();
  }
};

// Of two that cost the same, the planner takes the earlier.
std::span<const Algorithm> algorithms();

// By its name, in any case. Null if there is none.
const Algorithm* algorithmNamed(std::string_view name);

// The aggregation to ask for when a message has room for `chunks` chunks. It has few values, so few schedules are made.
int aggregationFor(size_t chunks, int ranks);

// What all ranks do on each of the channels that differ.
JobSchedule jobScheduleOf(const Algorithm& algorithm, const ChannelGraphs& graphs, Collective collective, int root = 0,
                          int aggregation = INT_MAX);

}  // namespace tutti
