// Runs a job: forks its processes or connects to those that a launcher started, and starts the worker threads of each.
// If one worker fails, all processes end.
#pragma once

#include <functional>

#include "perf/options.h"
#include "perf/team.h"

namespace tutti::perf {

using WorkerMain = std::function<Exit(Team&)>;

// Calls `setUpProcess` once in each process, and runs the function that it returns in each of that process's threads.
// Returns the result of the worker that drives rank 0. CUDA does not survive a fork, so nothing may have used it
// before.
//
// `program` names the tool and its own flags. Launched processes must agree on that text, and on the sweep.
Exit runJob(const Options& options, std::string_view program, const std::function<WorkerMain(Peers&)>& setUpProcess);

}  // namespace tutti::perf
