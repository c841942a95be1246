// Sizes and others' text as the reports write them.
#pragma once

#include <fmt/core.h>

#include <string>

namespace tutti::cli {

// Such as "512", "64K" or "1.25M", which the size flags read.
inline std::string roundedSize(size_t bytes) {
  auto value = static_cast<double>(bytes);
  std::string_view unit;
  for (const char* larger : {"K", "M", "G"}) {
    if (value < 1024) break;
    value /= 1024;
    unit = larger;
  }
  return value < 1000 ? fmt::format("{:.3g}{}", value, unit) : fmt::format("{:.0f}{}", value, unit);
}

// Text from a file, with nothing in it that a terminal or an XML parser would act on or refuse.
std::string printable(const std::string& text);

}  // namespace tutti::cli
