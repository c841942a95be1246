#include "bootstrap/job_identity.h"

#include <fmt/core.h>

#include <cstdlib>
#include <vector>

#include "base/settings/sources.h"

namespace tutti {
namespace {

std::string_view launcherVariable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Launchers nest, and not every variable of an outer one is the same on all ranks of an inner one. mpirun, for one,
// reaches other nodes by a step of Slurm, or by ssh, and its own node by neither.
std::vector<const char*> identifyingVariables() {
  const auto isSet = [](const char* name) { return !launcherVariable(name).empty(); };
  if (isSet("TORCHELASTIC_RUN_ID")) {
    if (launcherVariable("TORCHELASTIC_RUN_ID") != "none") return {"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"};
    return {"SLURM_JOB_ID", "PMIX_NAMESPACE"};
  }
  if (isSet("PMIX_NAMESPACE")) return {"PMIX_NAMESPACE", "SLURM_JOB_ID"};
  if (isSet("PMI_RANK")) return {"SLURM_JOB_ID", "FLUX_JOB_ID"};
  return {"SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"};
}

}  // namespace

std::string jobIdentity(const Settings& settings) {
  if (!settings.sources().token.empty()) return settings.sources().token;
  std::string identity;
  for (const char* name : identifyingVariables()) {
    if (!launcherVariable(name).empty()) identity += fmt::format("{}={} ", name, launcherVariable(name));
  }
  return identity;
}

std::string describeMissingIdentity(std::string_view address) {
  return fmt::format(
      "{} is not a loopback address, and no launcher has named this job, so another job or anyone who reaches that "
      "port could join it. Give all ranks one secret, by adding this line to the script that starts them: export "
      "TUTTI_TOKEN=<a random text>",
      address);
}

}  // namespace tutti
