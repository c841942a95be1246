// Formats lists of ranks for messages.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

namespace tutti {

// Returns text such as "rank 3" or "ranks 0-2, 5" for ranks in ascending order. After `maxRuns` runs of consecutive
// ranks, the rest are only counted.
inline std::string nameRanks(const std::vector<int>& ranks, size_t maxRuns = 16) {
  std::vector<std::string> runs;
  size_t first = 0;
  for (size_t last = 0; first < ranks.size() && runs.size() < maxRuns; first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first]) : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("{} {}{}", ranks.size() == 1 ? "rank" : "ranks", fmt::join(runs, ", "),
                     first < ranks.size() ? fmt::format(" and {} more", ranks.size() - first) : "");
}

// Returns `text` with its first letter in upper case, to start a sentence.
inline std::string capitalised(std::string text) {
  if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] = static_cast<char>(text[0] - 'a' + 'A');
  return text;
}

}  // namespace tutti
