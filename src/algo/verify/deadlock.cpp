#include "algo/verify/deadlock.h"

#include <fmt/format.h>

#include <algorithm>

#include "algo/verify/verify_error.h"

namespace tutti {
namespace {

constexpr size_t kMostStepsNamed = 4;

std::string nameWait(const BlockedStep& step) {
  return fmt::format("{} waits for {} {}", nameOf(step.id), step.waitsForData ? "data from" : "room at",
                     nameFifo(step.fifo));
}

// `awaited` gives, for each step, the step that it waits for. The result starts at its lowest step.
std::vector<size_t> shortestCycle(const std::vector<size_t>& awaited) {
  std::vector<size_t> shortest;
  std::vector<bool> isSeen(awaited.size());
  for (size_t start = 0; start < awaited.size(); ++start) {
    std::vector<size_t> path;
    size_t at = start;
    for (; !isSeen[at]; at = awaited[at]) {
      isSeen[at] = true;
      path.push_back(at);
    }
    path.erase(path.begin(), std::ranges::find(path, at));
    if (!path.empty() && (shortest.empty() || path.size() < shortest.size())) shortest = path;
  }
  std::rotate(shortest.begin(), std::ranges::min_element(shortest), shortest.end());
  return shortest;
}

}  // namespace

std::string describeDeadlock(const std::vector<BlockedStep>& blocked) {
  const auto laneOf = [](const BlockedStep& step) { return std::pair(step.id.rank, step.id.lane); };
  const auto others = [&](size_t named) {
    const size_t count = blocked.size() - named;
    return count == 0 ? "" : fmt::format(" {} more {} held up.", count, count == 1 ? "lane is" : "lanes are");
  };
  std::vector<size_t> awaited;
  for (const BlockedStep& step : blocked) {
    const std::pair lane(step.awaitedRank(), step.awaitedLane);
    const auto found = std::ranges::lower_bound(blocked, lane, {}, laneOf);
    if (found == blocked.end() || laneOf(*found) != lane) {
      return fmt::format("{}, which {}.{}", nameWait(step),
                         step.waitsForData ? "sends it nothing more" : "reads nothing more from it", others(1));
    }
    awaited.push_back(found - blocked.begin());
  }
  const std::vector<size_t> cycle = shortestCycle(awaited);
  std::vector<std::string> sentences;
  for (size_t index = 0; index < cycle.size(); ++index) {
    if (cycle.size() <= kMostStepsNamed || index < 2 || index + 1 == cycle.size()) {
      sentences.push_back(nameWait(blocked[cycle[index]]) + ".");
    } else if (index == 2) {
      sentences.push_back(fmt::format("The cycle goes on through {} more lanes.", cycle.size() - 3));
    }
  }
  return fmt::format("{}{}", fmt::join(sentences, " "), others(cycle.size()));
}

}  // namespace tutti
