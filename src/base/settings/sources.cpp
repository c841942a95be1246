#include "base/settings/sources.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>
#include <utility>

#include "base/fork.h"
#include "base/per_thread.h"
#include "base/settings/names.h"
#include "base/text.h"

namespace tutti {
namespace {

// Batch systems and services may start a program without HOME.
std::string homeOfAccount() {
  passwd account{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &account, strings.data(), strings.size(), &found);
  return found != nullptr ? account.pw_dir : "";
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value != nullptr ? value : ""));
}

std::string userFile() {
  if (std::string named = variable("NCCL_CONF_FILE"); !named.empty()) return named;
  if (const std::string home = variable("HOME"); !home.empty()) return home + "/.nccl.conf";
  struct AccountFile {
    std::string path = homeOfAccount() + "/.nccl.conf";
  };
  return processWide<AccountFile>().path;
}

struct ThreadVariables {
  std::map<std::string, std::string> values;
};

void hideToken(SettingSources& sources) {
  bool isFirst = true;
  for (Assignment& each : sources.assignments) {
    if (each.name != "TUTTI_TOKEN") continue;
    if (std::exchange(isFirst, false)) sources.token = each.value;
    if (!each.value.empty()) each.value = "(hidden)";
  }
}

}  // namespace

void SettingSources::setForThread(const std::string& name, const char* value) {
  std::map<std::string, std::string>& values = perThread<ThreadVariables>().values;
  values.erase(name);
  if (value != nullptr) values[name] = trim(value);
}

SettingSources SettingSources::read(const std::string& systemFile) {
  SettingSources sources;
  const std::map<std::string, std::string>& ofThread = perThread<ThreadVariables>().values;
  for (const auto& [name, value] : ofThread) sources.assignments.push_back({name, value});
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos || !hasOurPrefix(text)) continue;
    if (ofThread.contains(std::string(text.substr(0, equals)))) continue;
    sources.assignments.push_back({std::string(text.substr(0, equals)), std::string(trim(text.substr(equals + 1)))});
  }
  sources.files = {&confFile(userFile())};
  if (sources.files[0]->path != systemFile) sources.files.push_back(&confFile(systemFile));
  for (const ConfFile* file : sources.files) {
    sources.assignments.insert(sources.assignments.end(), file->assignments.begin(), file->assignments.end());
  }
  hideToken(sources);
  return sources;
}

}  // namespace tutti
