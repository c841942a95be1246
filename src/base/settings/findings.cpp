#include "base/settings/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "base/settings/names.h"
#include "base/settings/sources.h"
#include "base/text.h"

namespace tutti {
namespace {

using enum Finding::Level;

// A finding without its subject. examineAssignment() puts the variable in front of the text.
struct Remark {
  Finding::Level level;
  std::string text;
};

bool isAmong(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return equalsIgnoringCase(text, word); });
}

// If `name` is X_DISABLE but only X_ENABLE exists, or the reverse, returns the assignment that turns X off.
std::optional<std::string> oppositeSwitch(const std::string& name) {
  const std::string stem = name.substr(0, name.rfind('_'));
  if (name.ends_with("_DISABLE") && rowNamed(stem + "_ENABLE")) return stem + "_ENABLE=0";
  if (name.ends_with("_ENABLE") && rowNamed(stem + "_DISABLE")) return stem + "_DISABLE=1";
  return std::nullopt;
}

std::optional<Remark> examineUnknownName(const std::string& name) {
  if (isOnlyNccls(name)) return Remark{warning, "has no effect: it is one of NCCL's that Tutti does not read."};
  if (belongsToOthers(name)) return std::nullopt;
  if (const auto opposite = oppositeSwitch(name)) {
    return Remark{warning, fmt::format("does not exist, so it has no effect. To turn that off, use {}.", *opposite)};
  }
  if (const std::string_view meant = nearestName(name); !meant.empty()) {
    return Remark{warning, fmt::format("is unknown, so it has no effect. Did you mean {}?", meant)};
  }
  if (!hasOurPrefix(name)) return Remark{note, "has no effect. Real NCCL would copy it into the environment."};
  // An unknown TUTTI_ variable gets only a note, because it may belong to the user's own scripts.
  return Remark{name.starts_with("NCCL_") ? warning : note, "is unknown, so it has no effect. `tutti env` lists all."};
}

Remark examineUnused(const SettingRow& row, const std::string& value) {
  const bool isSame = row.type == SettingType::integer ? parseInteger(value) == parseInteger(std::string(row.fallback))
                                                       : equalsIgnoringCase(value, row.fallback);
  if (isSame) return {note, "has no effect: it asks for what Tutti does anyway."};
  return {warning, fmt::format("has no effect. {}", row.help)};
}

std::optional<Remark> examineInteger(const SettingRow& row, const std::string& value) {
  const std::optional<int64_t> ours = parseInteger(value);
  if (!ours) return Remark{warning, "is not a 64-bit whole number, so the default is used."};
  if (!row.name.starts_with("NCCL_")) return std::nullopt;
  const int64_t theirs = std::strtoll(value.c_str(), nullptr, 0);
  if (theirs != *ours) {
    return Remark{warning, fmt::format("is read as {0}, but real NCCL reads it as {1}. Write {0}.", *ours, theirs)};
  }
  if (row.name == "NCCL_P2P_DISABLE" && *ours != 0 && *ours != 1) {
    return Remark{warning, "is read as 1, but real NCCL reads it as 0. Write 1."};
  }
  return std::nullopt;
}

std::optional<Remark> examineText(const SettingRow& row, const Assignment& given) {
  if (!given.file.empty() && (given.value.starts_with('~') || given.value.find('$') != std::string::npos)) {
    return Remark{warning, "is taken literally: a file's ~ and $ are not expanded."};
  }
  if (row.name == "NCCL_DEBUG" && !isAmong(given.value, {"VERSION", "WARN", "INFO", "ABORT", "TRACE"})) {
    return Remark{isAmong(given.value, {"NONE", "OFF", "0"}) ? note : warning,
                  "is not a level, so the log is off. The levels are VERSION, WARN, INFO and TRACE."};
  }
  if (row.name == "NCCL_SOCKET_FAMILY" && !isAmong(given.value, {"AF_INET", "AF_INET6"}))
    return Remark{warning, "is not a family, so it is ignored. Use AF_INET or AF_INET6."};
  const std::string upper = upperCase(given.value);
  const bool isFamily = row.name.ends_with("_FAMILY") && isAmong(upper, {"AF_INET", "AF_INET6"});
  const bool isPath = row.name.ends_with("_LEVEL") && isAmong(upper, {"LOC", "NVL", "PIX", "PXB", "PHB", "SYS"});
  if ((isFamily || isPath) && upper != given.value) {
    // An ignored AF_INET gets only a note, because NCCL then usually chooses IPv4 anyway.
    return Remark{upper == "AF_INET" ? note : warning,
                  fmt::format("is read as {0}, but real NCCL ignores it in lower case. Write {0}.", upper)};
  }
  return std::nullopt;
}

std::optional<Remark> examineValue(const SettingRow& row, const Assignment& given) {
  if (given.value.empty()) return std::nullopt;
  if (row.name == "NCCL_CONF_FILE" && !given.file.empty()) {
    return Remark{warning, "has no effect in a file. Set it in the environment."};
  }
  if (row.scope == SettingScope::unused) return examineUnused(row, given.value);
  std::optional<Remark> remark =
      row.type == SettingType::integer ? examineInteger(row, given.value) : examineText(row, given);
  if (!remark && given.name != row.name) return Remark{note, fmt::format("is read as {}, its new name.", row.name)};
  return remark;
}

// One source overriding another is normal, and gets a note. A repeat within one file gets a warning, because the first
// line counts and people expect the last to.
std::optional<Remark> examineOverridden(const Assignment& overridden, const Assignment& winner) {
  if (overridden.value == winner.value) return std::nullopt;
  return Remark{overridden.file == winner.file ? warning : note,
                fmt::format("has no effect: {}={} ({}) takes precedence.", winner.name, winner.value, winner.source())};
}

std::optional<Finding> examineAssignment(const Settings& settings, const Assignment& each) {
  const std::optional<size_t> row = rowNamed(each.name);
  std::optional<Remark> remark;
  if (!row) {
    remark = examineUnknownName(each.name);
  } else if (const Assignment* winner = settings.given(*row); winner != &each) {
    remark = examineOverridden(each, *winner);
  } else {
    remark = examineValue(kSettingRows[*row], each);
  }
  if (!remark) return std::nullopt;
  // The value of an unknown variable is left out, since it might be a secret.
  std::string subject = row ? fmt::format("{}={}", each.name, each.value) : each.name;
  if (!each.file.empty()) subject += fmt::format(" ({})", each.source());
  return Finding{remark->level, each.name, fmt::format("{} {}", subject, remark->text)};
}

}  // namespace

std::vector<Finding> examine(const Settings& settings) {
  std::vector<Finding> findings;
  for (const ConfFile* file : settings.sources().files) {
    const bool isNamedButAbsent =
        file->state == ConfFile::State::absent && file->path == settings.text("NCCL_CONF_FILE");
    if (isNamedButAbsent)
      findings.push_back({warning, "NCCL_CONF_FILE", "NCCL_CONF_FILE has no effect. " + file->problem});
    if (file->state == ConfFile::State::unreadable)
      findings.push_back({warning, "", file->problem + " It is ignored."});
    for (const std::string& skipped : file->skippedLines) findings.push_back({warning, "", skipped});
  }
  for (const Assignment& each : settings.sources().assignments) {
    if (std::optional<Finding> finding = examineAssignment(settings, each)) findings.push_back(std::move(*finding));
  }
  return findings;
}

void logSettings(const Settings& settings) {
  for (size_t row = 0; row < kSettingRows.size(); ++row) {
    const SettingRow& setting = kSettingRows[row];
    const Assignment* given = settings.given(row);
    if (given == nullptr || given->value.empty() || setting.scope == SettingScope::logging) continue;
    if (setting.type == SettingType::text) {
      logInfo(Subsystem::env, "{} set by {} to {}", given->name, given->source(), given->value);
    } else if (const auto number = parseInteger(given->value)) {
      logInfo(Subsystem::env, "{} set by {} to {}.", given->name, given->source(), *number);
    }
  }
  for (const Finding& finding : examine(settings)) {
    if (!isFirstMention(finding.text)) continue;
    if (finding.level == Finding::Level::warning) {
      logWarning(finding.text);
    } else {
      logInfo(Subsystem::env, "{}", finding.text);
    }
  }
}

Error withOrigins(const Error& error, const Settings& settings) {
  const std::string_view cause = error.what();
  std::string text(cause);
  for (size_t row = 0; row < kSettingRows.size(); ++row) {
    const Assignment* const given = settings.given(row);
    if (given == nullptr || given->file.empty() || given->value.empty()) continue;
    const auto mentions = [&](const std::string& words) { return cause.find(words) != std::string_view::npos; };
    const bool isBlamed = mentions(given->name) || (given->name.ends_with("_FILE") && mentions(given->value));
    const std::string origin = fmt::format(" {} is set at {}.", given->name, given->source());
    if (isBlamed && !mentions(origin)) text += origin;
  }
  return {error.code(), text, error.where()};
}

}  // namespace tutti
