// Turns one rank's calls into works, and keeps the programs that those use.
#pragma once

#include <compare>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "comm/enqueue/plan_cache.h"
#include "comm/enqueue/transfers.h"
#include "comm/registration_cache.h"
#include "exec/executor.h"
#include "exec/program.h"
#include "plan/planner.h"
#include "trace/trace.h"

namespace tutti {

struct WorkList {
  std::vector<Work> works;
  std::vector<cudaStream_t> streams;  // Each once.
  // Programs used for the first time. The works can start once these have their links and are stored.
  std::vector<Program*> unstored;
  EnumSet<Graph> graphs;                              // Those that the collectives run on.
  std::vector<std::shared_ptr<void>> graphResources;  // What must last as long as the graph being captured.
  double modelledMicros = 0;

  // Keeps the memory, so that a repeated call allocates nothing.
  void clear() {
    works.clear();
    streams.clear();
    unstored.clear();
    graphs = {};
    graphResources.clear();
    modelledMicros = 0;
  }
};

class WorkBuilder {
 public:
  WorkBuilder(const Device& device, Planner& planner, Tuner* tuner, const Executor& executor,
              RegistrationCache& registrations, int rank, Trace* trace)
      : planner_(planner),
        executor_(executor),
        registrations_(registrations),
        device_(device),
        ranks_(planner.topology().ranks()),
        rank_(rank),
        trace_(trace),
        arena_(device),
        plans_(planner, tuner, registrations, rank),
        transfers_(ranks_, rank) {}

  // The collectives in the order given, and then the sends and receives. No peer is involved yet.
  // It sets each call's layout. The list lasts until the next build.
  WorkList& build(std::span<Call> calls);
  // For a list that is being captured: registers the buffers that would otherwise keep its works from zero copy.
  void registerForGraph();
  // Those of its programs and their scratch.
  size_t deviceBytes() const { return arena_.bytes(); }

 private:
  // Calls that have the same key run the same schedule on the same links.
  struct RoutineKey {
    const AlgorithmEntry* algorithm;  // Null for a transfer.
    Collective collective;
    Protocol protocol;
    int linkGroup;
    int root;  // For a transfer, the peer.
    int aggregation;

    auto operator<=>(const RoutineKey&) const = default;
  };

  // A program, and what a work needs to know of the schedule behind it.
  struct Routine {
    std::shared_ptr<Program> program;
    ScheduleForm form;
    AllPairsShape allPairs;
    const uint8_t* sourcePlaces = nullptr;  // Those of the shape, in the executor's memory.
    size_t sliceCapacity;
    std::shared_ptr<const Trace::StepPeers> peers;  // Only for the trace of a collective.
  };

  void addCollective(const Call& call, const Plan& plan);
  void addCollectiveAsTransfers(const Call& call, const Plan& plan);
  void addSendsAndReceives(std::span<const Call> calls);
  // Without a `common` plan, it is planned by itself. Gives the plan, or none if there was nothing to do.
  std::optional<Plan> addTransfer(const Transfer& transfer, int linkGroup, const Plan* common);
  Call carrierOf(Call empty);
  Work& addWork(const Call& call, const Plan& plan, const Routine& routine);
  void offerZeroCopy(Work& work, const Call& call) const;

  const Routine& collectiveRoutine(const Call& call, const Plan& plan);
  const Routine& transferRoutine(Collective collective, int peer, Protocol protocol, int linkGroup);
  const LinkChannels& linkChannelsOf(const Plan& plan);
  void requireStored(const Routine& routine);

  Planner& planner_;
  const Executor& executor_;
  RegistrationCache& registrations_;
  const Device& device_;
  int ranks_;
  int rank_;
  Trace* trace_;  // Or null.
  Arena arena_;
  std::byte* spareBytes_ = nullptr;
  PlanCache plans_;
  TransferSorter transfers_;
  std::vector<int> queues_;  // Of the works of Sends and Recvs.
  WorkList list_;
  std::map<int, LinkChannels> linkChannels_;  // By link group.
  std::map<RoutineKey, Routine> routines_;
  std::map<RoutineKey, Schedule> transferSchedules_;  // Of the collectives that are lowered to transfers.
  std::map<Protocol, std::shared_ptr<Program>> allPairsPrograms_;
};

}  // namespace tutti
