#include "tutti/env.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/settings/sources.h"
#include "sim/preflight.h"

namespace tutti::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

const char* nameOf(Finding::Level level) { return level == Finding::Level::warning ? "warning" : "note"; }

const char* nameOf(ConfFile::State state) {
  if (state == ConfFile::State::read) return "read";
  return state == ConfFile::State::absent ? "absent" : "unreadable";
}

std::string sourceOf(const Assignment* given) { return given != nullptr ? given->source() : "default"; }

Json describeVariable(const Settings& settings, size_t row) {
  const SettingRow& setting = kSettingRows[row];
  const auto typed = [&](const std::string& text) {
    if (text.empty()) return Json();
    return setting.type == SettingType::integer ? Json(*parseInteger(text)) : Json(text);
  };
  const Assignment* given = settings.given(row);
  return {{"name", setting.name},
          {"value", typed(settings.spelling(row))},
          {"given", given != nullptr ? Json(given->value) : Json()},
          {"source", sourceOf(given)},
          {"default", typed(std::string(setting.fallback))},
          {"has_effect", setting.scope != SettingScope::unused},
          {"must_agree", setting.scope == SettingScope::job},
          {"meaning", setting.help}};
}

void printJson(const Settings& settings) {
  Json variables = Json::array();
  for (size_t row = 0; row < kSettingRows.size(); ++row) variables.push_back(describeVariable(settings, row));
  Json files = Json::array();
  for (const ConfFile* file : settings.sources().files) {
    files.push_back({{"path", file->path}, {"state", nameOf(file->state)}});
  }
  Json findings = Json::array();
  for (const Finding& finding : preflight(settings)) {
    findings.push_back({{"level", nameOf(finding.level)},
                        {"variable", finding.variable},
                        {"text", finding.text},
                        {"fails_init", finding.failsInit}});
  }
  Json plugins = Json::array();
  for (const PluginReport& plugin : reportPlugins(settings)) {
    plugins.push_back({{"kind", plugin.kind},
                       {"name", plugin.name},
                       {"path", plugin.path},
                       {"version", plugin.version},
                       {"devices", plugin.devices}});
  }
  const Json document = {{"version", kFormatVersion},
                         {"files", files},
                         {"variables", variables},
                         {"findings", findings},
                         {"plugins", plugins}};
  // A value may hold any bytes, but JSON must be UTF-8, so invalid sequences are replaced.
  fmt::print("{}\n", document.dump(2, ' ', false, Json::error_handler_t::replace));
}

// Control characters are escaped, so that a value cannot break the layout or send commands to the terminal.
std::string escaped(const std::string& text) {
  const bool isPlain = std::ranges::none_of(text, [](unsigned char byte) { return byte < ' '; });
  return isPlain ? text : fmt::format("{:?}", text);
}

void printVariable(const Settings& settings, size_t row) {
  const SettingRow& setting = kSettingRows[row];
  const std::string value = settings.spelling(row);
  fmt::print("{:<30} {:<20} {}\n    {}{}\n", setting.name, value.empty() ? "(unset)" : escaped(value),
             escaped(sourceOf(settings.given(row))), setting.scope == SettingScope::unused ? "No effect. " : "",
             setting.help);
}

void printVariables(const Settings& settings, bool areSet) {
  fmt::print("{:<30} {:<20} {}\n", areSet ? "SET" : "NOT SET", "VALUE", "SOURCE");
  for (size_t row = 0; row < kSettingRows.size(); ++row) {
    if ((settings.given(row) != nullptr) == areSet) printVariable(settings, row);
  }
}

void printText(const Settings& settings, bool isBrief) {
  const std::vector<Finding> findings = preflight(settings);
  printVariables(settings, true);
  fmt::print("\nFINDINGS\n{}", findings.empty() ? "None.\n" : "");
  for (const Finding& finding : findings)
    fmt::print("{}: {}\n", finding.failsInit ? "error" : nameOf(finding.level), escaped(finding.text));
  const std::vector<PluginReport> plugins = reportPlugins(settings);
  fmt::print("\nPLUGINS\n{}", plugins.empty() ? "None.\n" : "");
  for (const PluginReport& plugin : plugins) fmt::print("{}\n", escaped(plugin.describe()));
  fmt::print("\nFILES\n");
  for (const ConfFile* file : settings.sources().files)
    fmt::print("{}: {}\n", escaped(file->path), nameOf(file->state));
  if (isBrief) return;
  fmt::print("\n");
  printVariables(settings, false);
}

}  // namespace

perf::Exit env(const EnvOptions& options) {
  sendLogToStderr();
  try {
    if (options.markdown) {
      fmt::print("{}", settingsPage());
    } else if (options.json) {
      printJson(Settings::fromEnvironment());
    } else {
      printText(Settings::fromEnvironment(), options.isBrief);
    }
  } catch (const Error& error) {
    perf::fail(perf::Exit::usage, "{}", error.what());
  }
  return perf::Exit::success;
}

}  // namespace tutti::cli
