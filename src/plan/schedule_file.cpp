#include "plan/schedule_file.h"

#include <algorithm>

#include "algo/verifier.h"
#include "base/error.h"
#include "base/files.h"
#include "exec/obstacles.h"

namespace tutti {
namespace {

JobSchedule provenSchedule(const std::string& path, bool needsRankOrder) {
  JobSchedule schedule = parseSchedule(readFile(path, kMaxScheduleFileBytes), path);
  if (const auto flaw = findError(schedule.collective, schedule.root, schedule.ranks))
    throw Error(ncclInvalidUsage, fmt::format("{} is wrong. {}", path, *flaw));
  if (const auto obstacle = findObstacle(schedule))
    throw Error(ncclInvalidUsage, fmt::format("{} is right, but cannot run. {}", path, *obstacle));
  if (needsRankOrder && info(schedule.collective).reduces) {
    throw Error(ncclInvalidUsage,
                fmt::format("{} adds in an order of its own, but TUTTI_DETERMINISTIC=1 asks for rank order.", path));
  }
  return schedule;
}

}  // namespace

std::optional<JobSchedule> readScheduleFile(const Settings& settings) {
  const std::string path = settings.text("TUTTI_SCHEDULE_FILE");
  if (path.empty()) return std::nullopt;
  try {
    return provenSchedule(path, settings.enabled("TUTTI_DETERMINISTIC"));
  } catch (const Error& error) {
    throw Error(ncclInvalidUsage, fmt::format("TUTTI_SCHEDULE_FILE is refused. {}", error.what()));
  }
}

// Each figure is that of the rank that has most. The shape serves only to choose a protocol and a number of channels,
// so a rank's receiving steps stand in for the longest path.
Shape shapeOf(const JobSchedule& schedule) {
  Shape most{.chunks = info(schedule.collective).chunksAreBlocks() ? 1 : schedule.chunks()};
  for (const Schedule& rank : schedule.ranks) {
    const auto lanes = static_cast<int>(rank.lanes.size());
    Shape own{.bufferAccesses = 0};
    for (const Lane& lane : rank.lanes) {
      for (const Step& step : lane.steps) {
        const auto receives = static_cast<int>(std::ranges::count_if(step.sources, &Place::isPeer));
        const auto sends = static_cast<int>(std::ranges::count_if(step.destinations, &Place::isPeer));
        own.hopsInNodes += std::min(receives, 1);
        own.chunksSent += sends;
        own.slotAccesses += lanes * (receives + sends);
        own.bufferAccesses +=
            lanes * static_cast<int>(step.sources.size() + step.destinations.size() - receives - sends);
      }
    }
    for (const auto figure : {&Shape::hopsInNodes, &Shape::chunksSent, &Shape::slotAccesses, &Shape::bufferAccesses})
      most.*figure = std::max(most.*figure, own.*figure);
  }
  return most;
}

std::string fingerprintOf(const std::optional<JobSchedule>& schedule) {
  if (!schedule) return "none for this number of ranks";
  return fmt::format("\"{}\" (digest {:016x})", schedule->name, std::hash<std::string>()(toJson(*schedule)));
}

void requireOneSchedule(const std::vector<std::string>& fingerprints) {
  const auto odd = std::ranges::find_if(fingerprints, [&](const std::string& each) { return each != fingerprints[0]; });
  if (odd == fingerprints.end()) return;
  throw Error(ncclInvalidUsage,
              fmt::format("All ranks must have the same schedule in TUTTI_SCHEDULE_FILE, but rank 0 has {} and rank {} "
                          "has {}.",
                          fingerprints[0], odd - fingerprints.begin(), *odd));
}

}  // namespace tutti
