// `tutti compare`: runs sweeps on Tutti and on NCCL, with the same ranks, buffers, streams and timing loop.
#pragma once

#include <string>

#include "tutti/compare/options.h"

namespace tutti::cli {

// The subcommand and its own flags as text, which perf::runJob requires to be equal in all launched processes.
std::string programOf(const CompareOptions& options);

Exit compare(const CompareOptions& options);

}  // namespace tutti::cli
