#include "base/text.h"

#include <fmt/core.h>

#include <strings.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>

namespace tutti {

bool equalsIgnoringCase(std::string_view a, std::string_view b) {
  return a.size() == b.size() && (a.empty() || strncasecmp(a.data(), b.data(), a.size()) == 0);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string upperCase(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return result;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    const std::string_view piece = trim(text.substr(start, end - start));
    if (!piece.empty()) pieces.push_back(piece);
    start = end + 1;
  }
  return pieces;
}

bool consume(std::string_view& text, char mark) {
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(1);
  return true;
}

std::optional<size_t> parseByteSize(std::string_view text) {
  double bytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bytes, std::chars_format::fixed);
  if (error != std::errc() || !std::isfinite(bytes) || bytes < 0) return std::nullopt;
  const std::string_view unit = text.substr(end - text.data());
  if (!unit.empty() && unit != "B") {
    const size_t power = std::string_view("KMG").find(static_cast<char>(std::toupper(static_cast<uint8_t>(unit[0]))));
    const std::string_view rest = unit.substr(1);
    if (power == std::string_view::npos || !(rest.empty() || rest == "B" || rest == "iB")) return std::nullopt;
    bytes *= std::pow(1024.0, power + 1);
  }
  return bytes < 0x1p64 ? static_cast<size_t>(bytes) : SIZE_MAX;
}

std::string nameBytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); bytes /= 1024) ++unit;
  return fmt::format("{:.4g} {}", bytes, kUnits[unit]);
}

std::string counted(size_t count, std::string_view noun, std::string_view ending) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : ending);
}

std::string_view asClause(std::string_view text) {
  if (text.starts_with("[json")) text.remove_prefix(text.find(' ') + 1);
  if (text.ends_with('.')) text.remove_suffix(1);
  return text;
}

std::string printable(const std::string& text) {
  const auto isControl = [](unsigned char byte) { return byte < ' ' || byte == 0x7f; };
  std::string valid = text;
  std::ranges::replace_if(valid, isControl, '?');
  if (std::ranges::all_of(valid, [](unsigned char byte) { return byte < 0x80; })) return valid;
  // A round trip through the JSON library replaces invalid UTF-8 by U+FFFD.
  using Json = nlohmann::json;
  valid = Json::parse(Json(valid).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  for (const char* noCharacter : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) {
    for (size_t at = 0; (at = valid.find(noCharacter, at)) != std::string::npos;) valid[at + 2] = '\xBD';
  }
  return valid;
}

NameList::NameList(std::string_view text) : excludes_(consume(text, '^')), exact_(consume(text, '=')) {
  for (std::string_view name : split(text, ',')) names_.emplace_back(name);
}

bool NameList::selects(std::string_view name) const {
  const auto matches = [&](const std::string& entry) { return exact_ ? name == entry : name.starts_with(entry); };
  return std::ranges::any_of(names_, matches) != excludes_;
}

}  // namespace tutti
