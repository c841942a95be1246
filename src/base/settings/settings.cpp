#include "base/settings/settings.h"

#include <cstdlib>

#include "base/error.h"
#include "base/settings/names.h"
#include "base/settings/sources.h"
#include "base/text.h"

namespace tutti {

std::optional<int64_t> parseInteger(const std::string& text) {
  for (const auto& [yes, no] : {std::pair{"true", "false"}, {"on", "off"}, {"yes", "no"}}) {
    if (equalsIgnoringCase(text, yes)) return 1;
    if (equalsIgnoringCase(text, no)) return 0;
  }
  char* end = nullptr;
  errno = 0;
  int64_t value = std::strtoll(text.c_str(), &end, 0);
  if (end == text.c_str() || errno != 0) return std::nullopt;
  const std::string suffix = upperCase(trim(end));
  if (suffix.empty()) return value;
  int64_t unit = 1;
  for (const std::string letter : {"K", "M", "G"}) {
    unit *= 1024;
    if (suffix != letter && suffix != letter + "B" && suffix != letter + "IB") continue;
    if (!__builtin_mul_overflow(value, unit, &value)) return value;
  }
  return std::nullopt;
}

Settings Settings::fromEnvironment() {
  SettingSources sources = SettingSources::read();
  for (const ConfFile* file : sources.files) {
    if (file->state == ConfFile::State::malformed) throw Error(ncclInvalidUsage, file->problem);
  }
  return Settings(std::move(sources));
}

Settings::Settings() : Settings(SettingSources()) {}

Settings::Settings(SettingSources sources) : sources_(std::make_shared<SettingSources>(std::move(sources))) {
  for (const Assignment& each : sources_->assignments) {
    const std::optional<size_t> row = rowNamed(each.name);
    if (!row) continue;
    // The first assignment wins, except that within one source a variable's current name overrides its former name.
    const Assignment*& chosen = given_[*row];
    const std::string_view name = kSettingRows[*row].name;
    if (chosen == nullptr || (chosen->file == each.file && chosen->name != name && each.name == name)) chosen = &each;
  }
}

std::optional<int64_t> Settings::integerAt(size_t row) const {
  const std::optional<int64_t> number = parseInteger(textAt(row));
  return number ? number : parseInteger(std::string(kSettingRows[row].fallback));
}

std::string Settings::textAt(size_t row) const {
  const bool isSet = given_[row] != nullptr && !given_[row]->value.empty();
  return isSet ? given_[row]->value : std::string(kSettingRows[row].fallback);
}

std::string Settings::spelling(size_t row) const {
  if (kSettingRows[row].type == SettingType::text) return textAt(row);
  const std::optional<int64_t> number = integerAt(row);
  return number ? std::to_string(*number) : "";
}

std::map<std::string, std::string> Settings::jobValues() const {
  std::map<std::string, std::string> values;
  for (size_t row = 0; row < kSettingRows.size(); ++row) {
    if (kSettingRows[row].scope != SettingScope::job) continue;
    std::string value = upperCase(spelling(row));
    std::erase(value, ' ');
    values.emplace(kSettingRows[row].name, value);
  }
  return values;
}

}  // namespace tutti
