// The encoding of control messages: what survives it, and what is refused.
#include "base/wire.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <set>
#include <vector>

#include "bootstrap/root.h"
#include "topo/node_topology.h"

namespace tutti {
namespace {

using namespace std::string_literals;

enum class Colour : uint8_t { red, green };

struct Sample {
  bool flag = false;
  int64_t least = 0;
  uint64_t most = 0;
  double real = 0;
  Colour colour = Colour::red;
  std::chrono::milliseconds time{};
  std::optional<int> absent;
  std::optional<int> present;
  std::map<std::string, std::set<std::string>> names;

  bool operator==(const Sample&) const = default;

  friend auto wireFields(Sample& self) {
    return std::tie(self.flag, self.least, self.most, self.real, self.colour, self.time, self.absent, self.present,
                    self.names);
  }
};

Sample makeSample() {
  return {.flag = true,
          .least = INT64_MIN,
          .most = UINT64_MAX,
          .real = 0.1,
          .colour = Colour::green,
          .time = std::chrono::milliseconds(750),
          .present = 0,
          .names = {{"caf\xe9", {"a", "\0\xff"s}}, {"", {}}}};
}

// The reason that the error gives, or "accepted".
template <class T>
std::string refusalOf(std::string_view bytes) {
  try {
    wire::decode<T>(bytes);
    return "accepted";
  } catch (const Error& error) {
    const std::string text = error.what();
    return text.substr(text.find(": ") + 2);
  }
}

TEST(Wire, WritesAStructureAsACborArrayWithStringsAsBytes) {
  EXPECT_EQ(wire::encode(RemoteError{-2, "hi"}), "\x82\x21\x42hi");
}

TEST(Wire, KeepsEveryKindOfField) { EXPECT_TRUE(wire::decode<Sample>(wire::encode(makeSample())) == makeSample()); }

TEST(Wire, KeepsEveryByteOfAString) {
  std::string all;
  for (int byte = 0; byte < 256; ++byte) all += static_cast<char>(byte);
  EXPECT_EQ(wire::decode<std::string>(wire::encode(all)), all);
}

TEST(Wire, KeepsInfinityAndNan) {
  EXPECT_TRUE(std::isinf(wire::decode<double>(wire::encode(std::numeric_limits<double>::infinity()))));
  EXPECT_TRUE(std::isnan(wire::decode<double>(wire::encode(std::nan("")))));
}

TEST(Wire, KeepsAMembersAddress) {
  const Member member{.contact = {7, Address::parse("[::1]:5000", AF_UNSPEC)}, .hostName = "gpu07", .pid = 4711};
  const auto decoded = wire::decode<Member>(wire::encode(member));
  EXPECT_EQ(decoded.contact.address.text(), "::1<5000>");
  EXPECT_EQ(decoded.place(), "gpu07 (process 4711)");
}

TEST(Wire, RefusesEveryPrefixOfAMessageAndAnythingAfterIt) {
  const Bytes whole = wire::encode(makeSample());
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_EQ(refusalOf<Sample>(whole.substr(0, size)), "it is cut short.");
  EXPECT_EQ(refusalOf<Sample>(whole + '\0'), "it is not one CBOR item.");
}

TEST(Wire, RefusesAValueOfAnotherTypeOrRange) {
  EXPECT_EQ(refusalOf<int>(wire::encode("1"s)), "a value has the wrong type.");
  EXPECT_EQ(refusalOf<bool>(wire::encode(1)), "a value has the wrong type.");
  EXPECT_EQ(refusalOf<uint8_t>(wire::encode(256)), "a number is out of range.");
  EXPECT_EQ(refusalOf<uint64_t>(wire::encode(-1)), "a number is out of range.");
  EXPECT_EQ(refusalOf<int64_t>("\x3b" + Bytes(8, '\xff')), "a number is out of range.");
  EXPECT_EQ(refusalOf<RemoteError>(wire::encode(std::vector{1, 2, 3})), "a structure has the wrong number of fields.");
  EXPECT_EQ(refusalOf<Address>(wire::encode(std::vector{"short"s})), "a field has the wrong size.");
}

// These bytes open an array, a map, a tag, and then strings, an array and a map of indefinite length.
TEST(Wire, RefusesDeepNestingOfEveryKindWithoutOverflowingTheStack) {
  EXPECT_EQ(refusalOf<int>(Bytes(1 << 20, '\x81')), "it is nested too deeply.");
  for (const char opening : {'\xa1', '\xc6'})
    EXPECT_EQ(refusalOf<int>(Bytes(1 << 20, opening)), "a value has the wrong type.");
  for (const char opening : {'\x5f', '\x7f', '\x9f', '\xbf'})
    EXPECT_EQ(refusalOf<int>(Bytes(1 << 20, opening)), "an item has no definite length.");
}

TEST(Wire, RefusesHugeLengthsBeforeAllocating) {
  EXPECT_EQ(refusalOf<std::string>("\x5b" + Bytes(8, '\xff')), "it is cut short.");
  EXPECT_EQ(refusalOf<std::vector<int>>("\x9b" + Bytes(8, '\xff')), "it has too many values.");
  EXPECT_EQ(refusalOf<std::vector<int>>("\x9a\x00\x80\x00\x00"s + Bytes(wire::kMaxValues, '\0')),
            "it has too many values.");
}

TEST(Wire, RefusesATopologyWhoseRunOfRanksWouldFillTheMemory) {
  Bytes bytes = topo::encode({.ranks = {{}}});
  ASSERT_EQ(bytes.back(), 1);  // The length of the only run.
  bytes.pop_back();
  EXPECT_EQ(topo::decodeTopology(bytes + wire::encode(300)).ranks.size(), 300);
  EXPECT_THROW(topo::decodeTopology(bytes + wire::encode(UINT32_MAX)), Error);
}

}  // namespace
}  // namespace tutti
