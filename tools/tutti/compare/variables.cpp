#include "tutti/compare/variables.h"

#include <algorithm>
#include <cstdlib>

#include "base/settings/settings.h"
#include "base/text.h"
#include "common/failure.h"
#include "common/provenance.h"

namespace tutti::cli {
namespace {

constexpr size_t kMostCombinations = 1000;

// Expands a suffix such as that of 4M, because NCCL would ignore it and read 4.
std::string asPlainNumber(const std::string& value) {
  const bool hasUnit = value.find_first_of("kKmMgG") != std::string::npos;
  const std::optional<int64_t> number = hasUnit ? parseInteger(value) : std::nullopt;
  return number ? std::to_string(*number) : value;
}

// Splits a list into its distinct values. A comma after a backslash is part of a value.
std::vector<std::string> valuesOf(std::string_view text) {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    if (letter != ',') {
      pieces.back() += letter;
    } else if (pieces.back().ends_with('\\')) {
      pieces.back().back() = ',';
    } else {
      pieces.emplace_back();
    }
  }
  std::vector<std::string> values;
  for (const std::string& piece : pieces) {
    const std::string value = asPlainNumber(std::string(trim(piece)));
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
  return values;
}

}  // namespace

std::string textOf(const Variables& variables) {
  std::string text;
  for (const Variable& each : variables) text += fmt::format("{}{}={}", text.empty() ? "" : " ", each.name, each.value);
  return text;
}

Variables setVariables(const Variables& variables) {
  Variables before;
  for (const auto& [name, value, isSetIfEmpty] : variables) {
    const char* old = std::getenv(name.c_str());
    before.push_back({name, old != nullptr ? old : "", old != nullptr});
    value.empty() && !isSetIfEmpty ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
  }
  return before;
}

std::vector<Variables> combinationsOf(const std::vector<std::string>& arguments) {
  std::vector<Variables> combinations(1);
  for (const std::string& argument : arguments) {
    const std::string name = argument.substr(0, argument.find('='));
    if (name == argument || name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != std::string::npos)
      fail(Exit::usage, "--vary takes NAME=value,value, such as NCCL_PROTO=LL,Simple, and not '{}'.", argument);
    if (!isSafeToRecord(name))
      fail(Exit::usage,
           "--vary records its values, so it takes only NCCL_, TUTTI_ and CUDA_ variables that are no secret, and not "
           "{}.",
           name);
    if (std::ranges::count(combinations[0], name, &Variable::name) > 0)
      fail(Exit::usage, "--vary has {} twice. Give all its values at once.", name);

    const std::vector<std::string> values = valuesOf(argument.substr(name.size() + 1));
    if (combinations.size() * values.size() > kMostCombinations)
      fail(Exit::usage, "--vary makes more than {} combinations.", kMostCombinations);
    std::vector<Variables> longer;
    for (const Variables& each : combinations) {
      for (const std::string& value : values) longer.emplace_back(each).push_back({name, value});
    }
    combinations = std::move(longer);
  }
  return combinations;
}

}  // namespace tutti::cli
