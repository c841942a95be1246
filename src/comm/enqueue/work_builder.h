// Turns one rank's calls into works, and keeps the programs that those use.
#pragma once

#include <compare>
#include <map>
#include <span>
#include <vector>

#include "comm/enqueue/transfers.h"
#include "comm/registration_cache.h"
#include "exec/all_pairs_table.h"
#include "exec/executor.h"
#include "plan/planner.h"

namespace tutti {

struct WorkList {
  std::vector<Work> works;
  std::vector<cudaStream_t> streams;  // Each once.
  // Programs used for the first time. The works can start once these have their links and are stored.
  std::vector<Program*> unstored;
  unsigned algorithms = 0;  // The bitOf() each one used.
  double modelledMicros = 0;

  // Keeps the memory, so that a repeated call allocates nothing.
  void clear() {
    works.clear();
    streams.clear();
    unstored.clear();
    algorithms = 0;
    modelledMicros = 0;
  }
};

class WorkBuilder {
 public:
  WorkBuilder(const Device& device, Planner& planner, const Executor& executor, const LinkTable& links,
              RegistrationCache& registrations, int rank, Trace* trace)
      : planner_(planner),
        executor_(executor),
        links_(links),
        registrations_(registrations),
        rank_(rank),
        trace_(trace),
        arena_(device),
        transfers_(planner.layout().ranks(), rank) {}

  // The collectives in the order given, and then the sends and receives. No peer is involved yet.
  // The list lasts until the next build.
  const WorkList& build(std::span<const Call> calls);

 private:
  struct ProgramKey {
    Algorithm algorithm;
    Collective collective;
    Protocol protocol;
    Traffic traffic;
    int root;

    auto operator<=>(const ProgramKey&) const = default;
  };

  struct KnownPlan {
    Collective collective;
    size_t blockBytes = 0;
    Plan plan;
  };

  void addCollective(WorkList& list, const Call& call, const Plan& chosen);
  void addTransfers(WorkList& list, std::span<const Transfer> transfers, Traffic traffic);
  Work& addWork(WorkList& list, const Call& call, const Plan& plan, const ProgramKey& key);
  void castRoles(Work& work, const Call& call, const Plan& plan) const;
  Program& programFor(const ProgramKey& key);
  std::vector<Schedule> variantsOf(Algorithm algorithm, Collective collective, int root) const;
  Plan plan(const Call& call);

  Planner& planner_;
  const Executor& executor_;
  const LinkTable& links_;
  RegistrationCache& registrations_;
  int rank_;
  Trace* trace_;  // Or null.
  Arena arena_;
  TransferSorter transfers_;
  WorkList list_;
  std::array<KnownPlan, 256> plans_{};  // By a hash of the first two fields.
  std::map<Traffic, LinkChannels> linkChannels_;
  std::map<ProgramKey, Program> programs_;
  std::map<Protocol, AllPairsTable> allPairsTables_;
};

}  // namespace tutti
