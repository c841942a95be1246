#include "common/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/text.h"
#include "common/failure.h"
#include "nccl.h"

namespace tutti::cli {

size_t parseSize(const std::string& text, std::string_view flag) {
  const std::optional<size_t> bytes = parseByteSize(text);
  if (!bytes)
    fail(Exit::badSizes, "{} '{}' is not a size. Give bytes, or a number with K, M or G, such as 64M.", flag, text);
  if (*bytes > size_t{1} << 60) fail(Exit::badSizes, "{} '{}' is more than any memory holds.", flag, text);
  return *bytes;
}

std::string roundedSize(size_t bytes) {
  auto value = static_cast<double>(bytes);
  std::string_view unit;
  for (const char* larger : {"K", "M", "G"}) {
    if (value < 1024) break;
    value /= 1024;
    unit = larger;
  }
  return value < 1000 ? fmt::format("{:.3g}{}", value, unit) : fmt::format("{:.0f}{}", value, unit);
}

std::string sizeText(uint64_t bytes) {
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return fmt::format("{} {}", bytes, unit);
}

std::optional<double> numberFromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  const std::optional<double> number = numberIn<double>(value);
  if (!number || !std::isfinite(*number) || *number < 0)
    fail(Exit::usage, "{}={} is not a number from 0 up.", name, value);
  return number;
}

std::string titleOfNccl(int versionCode) {
  const int majorUnit = versionCode < NCCL_VERSION(2, 9, 0) ? 1000 : 10000;
  return fmt::format("NCCL {}.{}.{}", versionCode / majorUnit, versionCode % majorUnit / 100, versionCode % 100);
}

}  // namespace tutti::cli
