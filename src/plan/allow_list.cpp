#include "plan/allow_list.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace tutti {
namespace {

// The collectives that a clause can name: those that have a choice of algorithm.
constexpr std::array kTargets = {"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"};

int indexOfWord(const std::string& setting, std::string_view word, std::span<const char* const> words) {
  const auto found = std::ranges::find_if(words, [&](const char* known) { return equalsIgnoringCase(word, known); });
  if (found != words.end()) return static_cast<int>(found - words.begin());
  throw Error(ncclInvalidUsage,
              fmt::format("{} has the unknown word \"{}\". Valid there: {}.", setting, word, fmt::join(words, ", ")));
}

}  // namespace

AllowList::AllowList(std::string_view variable, std::string_view text, std::span<const char* const> words) {
  const std::string setting = fmt::format("{}={}", variable, text);
  bool isFirst = true;
  for (const std::string_view clause : split(text, ';')) {
    const size_t colon = clause.find(':');
    std::string_view names = colon == std::string_view::npos ? clause : trim(clause.substr(colon + 1));
    const bool inverted = consume(names, '^');
    unsigned mask = 0;
    for (const std::string_view name : split(names, ',')) mask |= 1U << indexOfWord(setting, name, words);
    if (inverted) mask = ~mask;

    if (colon != std::string_view::npos) {
      const char* target = kTargets[indexOfWord(setting, trim(clause.substr(0, colon)), kTargets)];
      masks_[static_cast<int>(*collectiveNamed(target))] = mask;
    } else if (isFirst) {
      masks_.fill(mask);
    } else {
      throw Error(ncclInvalidUsage,
                  fmt::format("{}: only the first clause may omit its collective. Write, for example, AllReduce:{}.",
                              setting, clause));
    }
    isFirst = false;
  }
}

std::optional<bool> AllowList::allows(Collective collective, int word) const {
  const std::optional<unsigned>& mask = masks_[static_cast<int>(collective)];
  if (!mask) return std::nullopt;
  return (*mask >> word & 1) != 0;
}

}  // namespace tutti
