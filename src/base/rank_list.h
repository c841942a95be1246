// Lists of ranks, as messages name them.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

namespace tutti {

// "rank 3", or "ranks 0-2, 5". The ranks are in ascending order. A list of more than `mostRuns` runs is cut short.
inline std::string nameRanks(const std::vector<int>& ranks, size_t mostRuns = 16) {
  std::vector<std::string> runs;
  size_t first = 0;
  for (size_t last = 0; first < ranks.size() && runs.size() < mostRuns; first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first]) : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("{} {}{}", ranks.size() == 1 ? "rank" : "ranks", fmt::join(runs, ", "),
                     first < ranks.size() ? fmt::format(" and {} more", ranks.size() - first) : "");
}

// `text` as the start of a sentence.
inline std::string capitalised(std::string text) {
  if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] = static_cast<char>(text[0] - 'a' + 'A');
  return text;
}

}  // namespace tutti
