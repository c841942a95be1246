// An immutable snapshot of the variables in the settings table, from the environment and the nccl.conf files.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/settings/table.h"

namespace tutti {

struct Assignment;
struct SettingSources;

// A variable's name, checked against the table when the program is compiled.
template <SettingType Type>
struct SettingName {
  consteval SettingName(const char* name) {
    while (kSettingRows.at(row).name != name || kSettingRows.at(row).type != Type) ++row;
  }
  size_t row = 0;
};

class Settings {
 public:
  // Reads the files too, and throws if one is malformed.
  static Settings fromEnvironment();

  Settings();  // The defaults.
  explicit Settings(SettingSources sources);

  // The user's value, else the table's default, else nothing.
  std::optional<int64_t> integer(SettingName<SettingType::integer> name) const { return integerAt(name.row); }
  bool enabled(SettingName<SettingType::integer> name) const { return integer(name).value_or(0) != 0; }
  std::string text(SettingName<SettingType::text> name) const { return textAt(name.row); }

  // The values that every rank must share, spelt so that equal meanings compare equal.
  std::map<std::string, std::string> jobValues() const;

  // The assignment that decides a row of the table, or null.
  const Assignment* given(size_t row) const { return given_[row]; }
  const SettingSources& sources() const { return *sources_; }

  // A row's value as it is understood, or else its default. Integers are in decimal.
  std::string spelling(size_t row) const;

 private:
  std::optional<int64_t> integerAt(size_t row) const;
  std::string textAt(size_t row) const;

  std::shared_ptr<const SettingSources> sources_;
  std::array<const Assignment*, kSettingRows.size()> given_{};  // These point into the sources.
};

// Reads decimal, 0x and octal numbers as C does, and also 4K, 4M, 4G, true, on, yes, false, off and no.
std::optional<int64_t> parseInteger(const std::string& text);

}  // namespace tutti
