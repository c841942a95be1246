#include "perf/job.h"

#include <thread>

#include "perf/children.h"

namespace tutti::perf {
namespace {

Exit runThreads(std::span<Team> members, const WorkerMain& workerMain) {
  const auto work = [&](Team& team) { return guarded([&] { return workerMain(team); }); };
  std::vector<std::jthread> threads;
  // An exception must end the process here. Unwinding would join threads that are waiting for one that never started.
  return guarded([&] {
    for (Team& team : members.subspan(1)) threads.emplace_back(work, std::ref(team));
    const Exit result = work(members.front());
    return members.front().isLeader() ? result : Exit::success;
  });
}

}  // namespace

Exit runJob(const Options& options, std::string_view program, const std::function<WorkerMain(Peers&)>& setUpProcess) {
  Peers peers(options.launch, fmt::format("{} {}", program, options.asFlags()), options.timeoutSeconds);
  const int processes = options.shape.processes / peers.size();
  const int threads = options.shape.threads;
  std::vector<Team> members = Team::make(processes * threads, peers);
  const auto runProcess = [&](int process) {
    return runThreads(std::span(members).subspan(process * threads, threads), setUpProcess(peers));
  };
  if (processes == 1) return peers.leave(runProcess(0));

  Children children;
  for (int process = 0; process < processes; ++process) children.start([&] { return runProcess(process); });
  return children.wait();
}

}  // namespace tutti::perf
