// Formats lists of ranks for messages.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

namespace tutti {

// Returns text such as "3" or "0-2, 5" for numbers in ascending order. After `maxRuns` runs of consecutive numbers, the
// rest are only counted.
inline std::string nameNumbers(const std::vector<int>& numbers, size_t maxRuns) {
  std::vector<std::string> runs;
  size_t first = 0;
  for (size_t last = 0; first < numbers.size() && runs.size() < maxRuns; first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return fmt::format("{}{}", fmt::join(runs, ", "),
                     first < numbers.size() ? fmt::format(" and {} more", numbers.size() - first) : "");
}

// The same for ranks: "rank 3", or "ranks 0-2, 5".
inline std::string nameRanks(const std::vector<int>& ranks, size_t maxRuns = 16) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + nameNumbers(ranks, maxRuns);
}

// Returns `text` with its first letter in upper case, to start a sentence.
inline std::string capitalised(std::string text) {
  if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] = static_cast<char>(text[0] - 'a' + 'A');
  return text;
}

}  // namespace tutti
