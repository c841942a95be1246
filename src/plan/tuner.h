// A tuner plugin, which sees a table of modelled times for each call and may change it. Its answer becomes the call's
// constraints. docs/plugins.md gives the rules.
#pragma once

#include <nccl_plugin.h>

#include <memory>
#include <mutex>

#include "base/plugin_library.h"
#include "plan/planner.h"

namespace tutti {

// Looks for the plugin as NCCL does, and calls none of its functions.
PluginProbe probeTuner(const Settings& settings);

class Tuner {
 public:
  struct Circumstances {
    int callsInGroup = 1;
    bool isRegistered = false;
  };

  // Returns null if there is no plugin, or after a warning if it cannot be used. The planner must outlive the result.
  static std::unique_ptr<Tuner> open(const Planner& planner, uint64_t communicator, const Settings& settings);
  Tuner(const Tuner&) = delete;
  ~Tuner();

  std::string name() const { return plugin_.name(); }
  // Returns the request's constraints, with the plugin's wishes for what they leave open. Any thread may ask.
  CallConstraints advise(const PlanRequest& request, Circumstances circumstances);

 private:
  using Table = std::array<std::array<float, NCCL_NUM_PROTOCOLS>, NCCL_NUM_ALGORITHMS>;

  // What the cost model says of one request. Algorithms that have no row in the table are the *others*.
  struct Costs {
    PlanRequest request;
    Table table;
    std::array<std::array<Selection, NCCL_NUM_PROTOCOLS>, NCCL_NUM_ALGORITHMS> selections;
    Selection bestOther;
    double bestOtherMicros;
  };

  Tuner(const Planner& planner, PluginProbe plugin) : planner_(planner), plugin_(std::move(plugin)) {}
  ncclResult_t start(uint64_t communicator);
  const Costs& costsOf(const PlanRequest& request);
  static Selection winnerOf(const Costs& costs, const Table& edited);
  // Its functions but init are those of version 4 in all versions.
  const ncclTuner_v4_t& functions() const { return *static_cast<const ncclTuner_v4_t*>(plugin_.table); }

  const Planner& planner_;
  PluginProbe plugin_;
  void* context_ = nullptr;
  bool hasStarted_ = false;
  ncclNvlDomainInfo_v5_t domains_{};
  ncclTunerConstants_v5_t constants_{};
  std::mutex mutex_;
  std::array<Costs, 64> costs_{};  // By a hash of the request.
};

}  // namespace tutti
