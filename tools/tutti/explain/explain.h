// `tutti explain`: what the runtime's planner would do with a call, and why.
#pragma once

#include <string>

#include "common/failure.h"
#include "sim/modelled_job.h"

namespace tutti::cli {

struct ExplainOptions {
  std::string collective = "all_reduce";
  std::string size = "64M";
  JobOptions job;
  bool json = false;
};

perf::Exit explain(const ExplainOptions& options);

}  // namespace tutti::cli
