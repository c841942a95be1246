// The working parts of one rank, which exist from the moment that it has met the others.
#pragma once

#include <memory>

#include "comm/enqueue/work_builder.h"
#include "plan/discovery.h"
#include "plan/planner.h"
#include "plan/tuner.h"
#include "trace/trace.h"

namespace tutti {

struct Engine {
  struct Setup {
    const Device& device;
    ControlPlane& plane;
    const Settings& settings;
    std::stop_token stop;       // Ends all of the engine's waits.
    std::stop_token interrupt;  // Comes with that, or with a failure. It ends all but those of kernels.
    std::function<void(const Error&)> onFailure;
  };

  // It talks to no peer.
  Engine(DiscoveredCluster cluster, const Setup& setup);
  ~Engine() { executor->drain(); }

  // The plan of a lone call on unregistered buffers.
  Plan plan(PlanRequest request) const;
  // Of the rank's device. Any thread may ask.
  MemoryUse memoryUse() const;

  // NCCL's lines on nodes, rings and trees.
  void logGraphs(const void* handle) const;
  // Its line on the links that `list` was the first to need.
  void logConnected(const WorkList& list);

  // First, so that it runs after the others have dropped their memory.
  struct ReleaseAtEnd {
    const Device& device;
    std::stop_token stop;
    ~ReleaseAtEnd() { device.releaseDropped(stop.stop_requested() ? Urgency::abort : Urgency::usual); }
  } release;

  const int rank;
  const std::unique_ptr<Trace> trace;  // Null unless TUTTI_TRACE is set.
  const ClusterTopology topology;
  Planner planner;
  const std::unique_ptr<Tuner> tuner;  // Null unless there is a tuner plugin.
  LinkTable links;
  RegistrationCache registrations;
  const std::unique_ptr<Executor> executor;
  WorkBuilder builder;
  EnumSet<Graph> connectedGraphs;
};

}  // namespace tutti
