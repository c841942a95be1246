#include "common/provenance.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <ctime>

namespace tutti::cli {

std::string timeNow() {
  const std::time_t seconds = std::time(nullptr);
  std::tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&seconds, &utc));
  return text.data();
}

bool isSafeToRecord(std::string_view variable) {
  std::string name(variable.substr(0, variable.find('=')));
  if (!name.starts_with("NCCL_") && !name.starts_with("TUTTI_") && !name.starts_with("CUDA_")) return false;
  for (char& letter : name) letter = static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));
  constexpr std::array kSecretWords{"TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH", "_KEY", "APIKEY"};
  return std::none_of(kSecretWords.begin(), kSecretWords.end(),
                      [&](const char* word) { return name.find(word) != std::string::npos; });
}

std::vector<std::string> recordedEnvironment() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (isSafeToRecord(*variable)) variables.emplace_back(*variable);
  }
  std::sort(variables.begin(), variables.end());
  return variables;
}

}  // namespace tutti::cli
