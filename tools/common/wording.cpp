#include "common/wording.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tutti::cli {

std::string printable(const std::string& text) {
  // The JSON writer replaces what is not UTF-8.
  using Json = nlohmann::json;
  auto valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  std::ranges::replace_if(
      valid, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return valid;
}

}  // namespace tutti::cli
