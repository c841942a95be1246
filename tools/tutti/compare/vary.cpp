#include "tutti/compare/vary.h"

#include <algorithm>

#include "tutti/compare/case_table.h"
#include "tutti/compare/compare_table.h"
#include "tutti/compare/isolated_runs.h"

namespace tutti::cli {
namespace {

// Drops the TUTTI_ variables, which NCCL ignores, and then the duplicates. The fastest of several identical runs would
// only show noise.
std::vector<Variables> variationsForNccl(std::vector<Variables> all) {
  std::vector<Variables> distinct;
  for (Variables& each : all) {
    std::erase_if(each, [](const Variable& variable) { return variable.name.starts_with("TUTTI_"); });
    if (std::ranges::count(distinct, each) == 0) distinct.push_back(each);
  }
  return distinct;
}

}  // namespace

Exit vary(const CompareOptions& options) {
  const std::vector<Variables> none;
  const std::vector<Variables> ofTutti = options.only != kNccl ? options.variations : none;
  const std::vector<Variables> ofNccl = options.only != kTutti ? variationsForNccl(options.variations) : none;
  IsolatedRuns runs(options, (ofTutti.size() + ofNccl.size()) * options.collectives.size());
  // NCCL goes first, so that a wrong --lib is known at once.
  for (const perf::Collective* collective : options.collectives) {
    for (const Variables& each : ofNccl) runs.run(kNccl, each, *collective);
    for (const Variables& each : ofTutti) runs.run(kTutti, each, *collective);
  }
  const Exit code = runs.finish();
  if (!runs.isLeader()) return code;

  const std::vector<SavedRun> saved = {{"", runs.results()}};
  printMetadata(saved[0]);
  printMethod(options);
  printTables(tablesOf(saved));
  return code;
}

}  // namespace tutti::cli
