#include "base/plugin_library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <nccl_plugin.h>

#include <cstdarg>
#include <cstdio>

#include "base/log.h"
#include "base/text.h"

namespace tutti {
namespace {

// The files that a value may stand for, in the order in which they are tried.
std::vector<std::string> filesOf(const PluginKind& kind, const std::string& value) {
  if (value.empty()) return {fmt::format("libnccl-{}.so", kind.word)};
  const bool isFile = value.find('/') != std::string::npos || (value.starts_with("lib") && value.ends_with(".so"));
  if (isFile) return {value};
  return {value, fmt::format("libnccl-{}-{}.so", kind.word, value)};
}

const void* tableIn(void* handle, const PluginKind& kind, int version) {
  return dlsym(handle, fmt::format("{}{}", kind.symbolPrefix, version).c_str());
}

std::string describeWrongVersion(const PluginProbe& plugin, const PluginKind& kind) {
  constexpr int kNewestImaginable = 32;
  std::vector<int> found;
  for (int version = kNewestImaginable; version > 0; --version) {
    if (tableIn(plugin.handle, kind, version) != nullptr) found.push_back(version);
  }
  if (found.empty())
    return fmt::format("{} is no {} plugin: it has no {}N.", plugin.path, kind.word, kind.symbolPrefix);
  return fmt::format("The {} plugin {} has version {}, and Tutti needs one of {}.", kind.word, plugin.path,
                     fmt::join(found, ", "), fmt::join(kind.versions, ", "));
}

}  // namespace

// The name is the first field of every table.
std::string PluginProbe::name() const {
  const char* const text = *static_cast<const char* const*>(table);
  return text != nullptr ? text : "nameless";
}

std::string PluginProbe::describe() const { return fmt::format("{} (version {}, {})", name(), version, path); }

PluginProbe probePlugin(const PluginKind& kind, const std::string& value) {
  PluginProbe plugin{.wasNamed = !value.empty()};
  const bool isInProgram = equalsIgnoringCase(value, "STATIC_PLUGIN");
  std::vector<std::string> failures;
  bool isAbsent = true;
  for (const std::string& file : filesOf(kind, value)) {
    plugin.handle = dlopen(isInProgram ? nullptr : file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (plugin.handle != nullptr) break;
    isAbsent &= failures.emplace_back(dlerror()).starts_with(file + ": cannot open");
  }
  if (plugin.handle == nullptr) {
    const std::string subject = plugin.wasNamed ? fmt::format("{}={}", kind.variable, value) : filesOf(kind, value)[0];
    if (plugin.wasNamed || !isAbsent)
      plugin.problem =
          fmt::format("The {} plugin {} cannot be loaded: {}.", kind.word, subject, fmt::join(failures, "; "));
    return plugin;
  }
  link_map* library = nullptr;
  dlinfo(plugin.handle, RTLD_DI_LINKMAP, static_cast<void*>(&library));
  plugin.path = isInProgram ? value : library->l_name;
  for (const int version : kind.versions) {
    plugin.version = version;
    plugin.table = tableIn(plugin.handle, kind, version);
    if (plugin.table != nullptr) return plugin;
  }
  plugin.problem = describeWrongVersion(plugin, kind);
  return plugin;
}

void logForPlugin(int level, unsigned long subsystems, const char* file, int line, const char* format, ...) noexcept {
  const bool isWarning = level == NCCL_LOG_WARN || level == NCCL_LOG_ABORT;
  if (!isWarning && (level != NCCL_LOG_INFO || !logsInfoOfAny(subsystems))) return;
  std::array<char, 1024> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);  // NOLINT(clang-analyzer-valist.Uninitialized)
  va_end(arguments);
  const std::string_view message = trim(text.data());
  isWarning ? logWarning(message, {file != nullptr ? file : "plugin", line}) : writeInfo(message);
}

}  // namespace tutti
