#include "topo/xml_file.h"

#include <charconv>
#include <cmath>
#include <sstream>

#include "base/arithmetic.h"
#include "base/files.h"
#include "base/text.h"

namespace tutti::topo {
namespace {

constexpr size_t kMaxBytes = 16 * kMiB;
constexpr int kMaxDepth = 64;

struct DepthCheck : pugi::xml_tree_walker {
  Element tooDeep;

  bool for_each(Element& element) override {
    if (depth() >= kMaxDepth && element.type() == pugi::node_element) tooDeep = element;
    return !tooDeep;
  }
};

// Returns the line that holds one of pugixml's offsets. Those count bytes of the text after its conversion to UTF-8, so
// there is no answer for UTF-16 or UTF-32.
std::optional<int> lineAt(std::string_view bytes, pugi::xml_encoding encoding, ptrdiff_t offset) {
  const bool isLatin1 = encoding == pugi::encoding_latin1;
  if (encoding != pugi::encoding_utf8 && !isLatin1) return std::nullopt;
  int line = 1;
  for (const unsigned char byte : bytes) {
    if (offset <= 0) break;
    offset -= isLatin1 && byte >= 0x80 ? 2 : 1;
    if (byte == '\n') ++line;
  }
  return line;
}

template <class Number, class... Base>
bool parseWhole(std::string_view text, Number& value, Base... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size();
}

bool hasHexPrefix(std::string_view text) { return equalsIgnoringCase(text.substr(0, 2), "0x"); }

}  // namespace

XmlFile::XmlFile(const std::string& path) : XmlFile(path, readPrefix(path, kMaxBytes + 1)) {}

XmlFile::XmlFile(std::string name, std::string bytes) : name_(std::move(name)), bytes_(std::move(bytes)) {
  if (bytes_.size() > kMaxBytes) {
    throw Error(ncclInvalidUsage, fmt::format("{} is over 16 MiB, too large for a topology or graph file.", name_));
  }
  const pugi::xml_parse_result result = document_.load_buffer(bytes_.data(), bytes_.size());
  encoding_ = result.encoding;
  // The depth is checked before the parse result. pugixml keeps what it parsed before an error, and excessive nesting
  // is a more useful thing to report than the unclosed tag that may come with it.
  DepthCheck check;
  document_.traverse(check);
  if (check.tooDeep) throw errorAt(check.tooDeep, "elements are nested over 64 levels deep.");
  if (!result) throw errorAtOffset(result.offset, fmt::format("malformed XML: {}.", result.description()));
  for (Element other = root().next_sibling(); other; other = other.next_sibling()) {
    if (other.type() == pugi::node_element) throw errorAt(other, "malformed XML: a second root element.");
  }
}

Error XmlFile::errorAtOffset(ptrdiff_t offset, std::string_view message) const {
  const std::optional<int> line = lineAt(bytes_, encoding_, offset);
  const std::string place = line ? fmt::format("{}:{}", name_, *line) : name_;
  return {ncclInvalidUsage, fmt::format("{}: {}", place, message)};
}

Error XmlFile::errorAt(Element element, std::string_view message) const {
  return errorAtOffset(element.offset_debug(), message);
}

Error XmlFile::badValue(Element element, const char* name, std::string_view expected) const {
  return errorAt(element, fmt::format("{}=\"{:.60}\" of <{}> should be {}.", name, textOf(element, name),
                                      element.name(), expected));
}

int XmlFile::integer(Element element, const char* name, int fallback) const {
  constexpr int kLargest = 1 << 30;  // The margin lets callers add to a value without overflow.
  const std::string text = textOf(element, name);
  int value = fallback;
  const bool read =
      text.empty() || (hasHexPrefix(text) ? parseWhole(text.substr(2), value, 16) : parseWhole(text, value));
  if (!read || value < kNone || value > kLargest) throw badValue(element, name, "a whole number, not negative");
  return value;
}

uint64_t XmlFile::hexadecimal(Element element, const char* name, uint64_t fallback) const {
  const std::string text = textOf(element, name);
  uint64_t value = fallback;
  if (text.empty() || parseWhole(text.substr(hasHexPrefix(text) ? 2 : 0), value, 16)) return value;
  throw badValue(element, name, "a hexadecimal number");
}

double XmlFile::real(Element element, const char* name) const {
  const std::string text = textOf(element, name);
  double value = 0;
  if (text.empty() || (parseWhole(text, value) && std::isfinite(value) && value >= 0)) return value;
  throw badValue(element, name, "a number such as 12.5");
}

std::optional<bool> XmlFile::flag(Element element, const char* name) const {
  const int value = integer(element, name, kNone);
  return value == kNone ? std::nullopt : std::optional(value != 0);
}

std::vector<int> XmlFile::mask(Element element, const char* name) const {
  if (std::optional<std::vector<int>> bits = parseMask(textOf(element, name))) return *bits;
  throw badValue(element, name, "a mask such as 0000ffff,00000000");
}

BusId XmlFile::busId(Element element, const char* name) const {
  if (const std::optional<BusId> id = parseBusId(textOf(element, name))) return *id;
  throw badValue(element, name, "a PCI address such as 0000:3b:00.0");
}

std::string textOf(Element element, const char* name) { return std::string(trim(element.attribute(name).value())); }

std::string toText(const pugi::xml_document& document) {
  std::stringstream lines;
  document.save(lines, "  ", pugi::format_indent | pugi::format_no_declaration, pugi::encoding_utf8);
  std::string text;
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with(" />")) line.erase(line.size() - 3, 1);
    text += line + "\n";
  }
  return text;
}

}  // namespace tutti::topo
