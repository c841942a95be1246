#include "base/wire.h"

#include <nlohmann/json.hpp>
#include <vector>

namespace tutti::wire {
namespace {

using Json = nlohmann::json;

constexpr const char* kWrongType = "a value has the wrong type";

// The start of a CBOR item. The argument is the number itself, or the length of a string or an array.
struct Head {
  enum Type { unsignedInteger, negativeInteger, byteString, textString, array, map, tag, simpleOrFloat };

  Type type;
  uint64_t argument;
};

std::string_view take(std::string_view& bytes, uint64_t count) {
  require(count <= bytes.size(), "it is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

// The first byte has the type in its upper three bits. The lower five hold an argument below 24, or say with 24 to 27
// that it follows in 1, 2, 4 or 8 bytes.
Head takeHead(std::string_view& bytes) {
  const auto first = static_cast<uint8_t>(take(bytes, 1)[0]);
  Head head{static_cast<Head::Type>(first >> 5), first & 31U};
  if (head.argument < 24) return head;
  require(head.argument <= 27, "an item has no definite length");
  const std::string_view digits = take(bytes, uint64_t{1} << (head.argument - 24));
  head.argument = 0;
  for (const char digit : digits) head.argument = head.argument << 8 | static_cast<uint8_t>(digit);
  return head;
}

// nlohmann's parser recurses and allocates without a limit. Its SAX interface cannot impose one, because it recurses
// into strings of indefinite length without reporting them. So this walks over the heads first, and admits only the
// types that Writer produces.
void checkLimits(std::string_view bytes) {
  std::vector<uint64_t> remaining{1};  // For the document and each open array, the items that are still to come.
  uint64_t values = 1;
  while (!remaining.empty()) {
    if (remaining.back()-- == 0) {
      remaining.pop_back();
      continue;
    }
    const Head head = takeHead(bytes);
    require(head.type != Head::textString && head.type != Head::map && head.type != Head::tag, kWrongType);
    require(head.type != Head::negativeInteger || std::in_range<int64_t>(head.argument), "a number is out of range");
    if (head.type == Head::byteString) take(bytes, head.argument);
    if (head.type != Head::array) continue;
    require(remaining.size() <= kMaxDepth, "it is nested too deeply");
    require(head.argument <= kMaxValues - values, "it has too many values");
    values += head.argument;
    remaining.push_back(head.argument);
  }
}

}  // namespace

void require(bool isValid, const char* reason) {
  if (!isValid) throw Error(ncclInternalError, fmt::format("A message from another process is malformed: {}.", reason));
}

void Writer::setBool(bool value) { value_ = value; }
void Writer::setReal(double value) { value_ = value; }
void Writer::setSigned(int64_t value) { value_ = value; }
void Writer::setUnsigned(uint64_t value) { value_ = value; }
void Writer::setBytes(std::string_view bytes) {
  value_ = Json::binary(std::vector<uint8_t>(bytes.begin(), bytes.end()));
}
void Writer::setArray() { value_ = Json::array(); }
Writer Writer::append() { return Writer(value_.emplace_back()); }

bool Reader::isNull() const { return value_.is_null(); }
bool Reader::isNegative() const { return value_.type() == Json::value_t::number_integer; }

bool Reader::asBool() const {
  require(value_.is_boolean(), kWrongType);
  return value_.get<bool>();
}

double Reader::asReal() const {
  require(value_.is_number_float(), kWrongType);
  return value_.get<double>();
}

int64_t Reader::asSigned() const {
  require(isNegative(), kWrongType);
  return value_.get<int64_t>();
}

uint64_t Reader::asUnsigned() const {
  require(value_.is_number_unsigned(), kWrongType);
  return value_.get<uint64_t>();
}

std::string_view Reader::asBytes() const {
  require(value_.is_binary(), kWrongType);
  const Json::binary_t& bytes = value_.get_binary();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

size_t Reader::size() const {
  require(value_.is_array(), kWrongType);
  return value_.size();
}

Reader Reader::at(size_t index) const { return Reader(value_.at(index)); }

Bytes writeDocument(const std::function<void(Writer)>& write) {
  Json document;
  write(Writer(document));
  Bytes bytes;
  Json::to_cbor(document, bytes);
  return bytes;
}

void readDocument(std::string_view bytes, const std::function<void(Reader)>& read) {
  checkLimits(bytes);
  const Json document = Json::from_cbor(bytes, /*strict=*/true, /*allow_exceptions=*/false);
  require(!document.is_discarded(), "it is not one CBOR item");
  read(Reader(document));
}

}  // namespace tutti::wire
