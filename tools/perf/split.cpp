#include "perf/split.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>

#include "base/text.h"
#include "common/failure.h"
#include "common/wording.h"

namespace tutti::perf {
namespace {

struct Rule {
  std::string_view word;
  std::string_view sign;
  int leastValue;
  int (*color)(int process, int value);
};

constexpr Rule kRules[] = {{"AND", "&", 0, [](int process, int value) { return process & value; }},
                           {"OR", "|", 0, [](int process, int value) { return process | value; }},
                           {"MOD", "%", 1, [](int process, int value) { return process % value; }},
                           {"DIV", "/", 1, [](int process, int value) { return process / value; }}};

std::string_view textOfVariable(const char* name) {
  const char* value = std::getenv(name);
  return trim(value != nullptr ? value : "");
}

bool consumeWord(std::string_view& text, std::string_view word) {
  if (!equalsIgnoringCase(text.substr(0, word.size()), word)) return false;
  text = trim(text.substr(word.size()));
  return true;
}

// Returns -1 if the text is no number.
int valueOf(std::string_view text) {
  int base = 10;
  if (consumeWord(text, "0x")) {
    base = 16;
  } else if (consumeWord(text, "0b")) {
    base = 2;
  }
  int value = -1;
  return std::from_chars(text.data(), text.data() + text.size(), value, base).ptr == text.data() + text.size() ? value
                                                                                                               : -1;
}

}  // namespace

Split Split::fromEnvironment(int processes, int ranksPerProcess) {
  const bool isMask = !textOfVariable("NCCL_TESTS_SPLIT_MASK").empty();
  const char* name = isMask ? "NCCL_TESTS_SPLIT_MASK" : "NCCL_TESTS_SPLIT";
  std::string_view text = textOfVariable(name);
  if (text.empty()) return {};
  const auto isNamed = [&](const Rule& each) { return consumeWord(text, each.word) || consumeWord(text, each.sign); };
  const Rule* rule = isMask ? std::begin(kRules) : std::ranges::find_if(kRules, isNamed);
  const int value = valueOf(text);
  if (rule == std::end(kRules) || value < rule->leastValue) {
    fail(Exit::usage, "{}='{}' must be {}.", name, printable(std::getenv(name)),
         isMask ? "a number, such as 0x7" : "AND, OR, MOD or DIV and a number, such as 'MOD 8'");
  }

  Split result;
  std::map<int, int> sizes;
  for (int process = 0; process < processes; ++process)
    ++sizes[result.colors_.emplace_back(rule->color(process, value))];
  result.ranksPerProcess_ = ranksPerProcess;
  result.groups_ = static_cast<int>(sizes.size());
  if (std::ranges::any_of(sizes, [&](const auto& entry) { return entry.second * result.groups_ != processes; })) {
    fail(Exit::usage, "{}='{}' divides {} processes into groups of different sizes, whose times cannot be averaged.",
         name, printable(std::getenv(name)), processes);
  }
  return result;
}

int Split::rankInGroup(int rank) const {
  if (colors_.empty()) return rank;
  const auto before = std::count(colors_.begin(), colors_.begin() + rank / ranksPerProcess_, colorOf(rank));
  return static_cast<int>(before) * ranksPerProcess_ + rank % ranksPerProcess_;
}

int Split::firstRankOfGroup(int rank) const {
  return static_cast<int>(std::ranges::find(colors_, colorOf(rank)) - colors_.begin()) * ranksPerProcess_;
}

}  // namespace tutti::perf
