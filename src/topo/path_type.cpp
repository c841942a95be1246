#include "topo/path_type.h"

#include <algorithm>
#include <string>

#include "base/settings/settings.h"
#include "base/text.h"

namespace tutti::topo {

std::optional<PathType> parsePathType(std::string_view name) {
  for (size_t type = 0; type < kPathTypeNames.size(); ++type) {
    if (equalsIgnoringCase(trim(name), kPathTypeNames[type])) return static_cast<PathType>(type);
  }
  return std::nullopt;
}

std::optional<PathType> parseLevel(std::string_view text) {
  using enum PathType;
  constexpr std::array kNumbered = {loc, pix, pxb, phb, sys};
  const std::optional<int64_t> number = parseInteger(std::string(trim(text)));
  if (number && *number >= 0) return kNumbered[std::min<size_t>(*number, kNumbered.size() - 1)];
  return parsePathType(text);
}

}  // namespace tutti::topo
