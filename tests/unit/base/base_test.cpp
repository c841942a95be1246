// The narrow floating-point formats against their definition, and the parsers of settings.
#include <gtest/gtest.h>

#include <cmath>

#include "base/minifloat.h"
#include "base/settings/settings.h"
#include "base/text.h"

namespace tutti {
namespace {

template <class T>
float decode(unsigned code) {
  return static_cast<float>(std::bit_cast<T>(static_cast<decltype(T::bits)>(code)));
}

// Every finite code has the value that its fields define. The point half-way to the next goes to the even one, and its
// neighbours go to the nearer.
template <class T>
void checkFormat(int mantissaBits, int bias, unsigned largest) {
  const auto valueOf = [&](unsigned code) {
    const int exponent = static_cast<int>(code >> mantissaBits);
    const unsigned mantissa = code % (1U << mantissaBits) + (exponent > 0 ? 1U << mantissaBits : 0);
    return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissaBits);
  };
  constexpr unsigned kSign = 1U << (8 * sizeof(T) - 1);
  for (unsigned code = 0; code <= largest; ++code) {
    ASSERT_EQ(decode<T>(code), valueOf(code)) << code;
    ASSERT_EQ(decode<T>(code | kSign), -valueOf(code)) << code;
    ASSERT_EQ(T(-decode<T>(code)).bits, code | kSign);
    if (code == largest) break;
    const auto middle = static_cast<float>((valueOf(code) + valueOf(code + 1)) / 2);
    ASSERT_EQ(T(middle).bits, code + code % 2);
    ASSERT_EQ(T(std::nextafter(middle, 0.0F)).bits, code);
    ASSERT_EQ(T(std::nextafter(middle, INFINITY)).bits, code + 1);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(T(NAN))));
}

TEST(Minifloat, EveryCodeDecodesAndRoundsToNearestEven) {
  checkFormat<Float16>(10, 15, 0x7bff);
  checkFormat<Bfloat16>(7, 127, 0x7f7f);
  checkFormat<Float8E4M3>(3, 7, 0x7e);
  checkFormat<Float8E5M2>(2, 15, 0x7b);
}

TEST(Minifloat, SixteenBitsOverflowToInfinityAndEightBitsSaturate) {
  EXPECT_EQ(static_cast<float>(Float16(65519.0F)), 65504.0F);
  EXPECT_EQ(static_cast<float>(Float16(65520.0F)), INFINITY);
  EXPECT_EQ(static_cast<float>(Bfloat16(-3.4e38F)), -INFINITY);
  EXPECT_EQ(static_cast<float>(Float8E4M3(1e9F)), 448.0F);
  EXPECT_EQ(static_cast<float>(Float8E5M2(-INFINITY)), -57344.0F);
  EXPECT_EQ(decode<Float8E5M2>(0x7c), INFINITY);
}

TEST(NameList, FollowsTheGrammar) {
  EXPECT_TRUE(NameList("eth,ib").selects("ib0"));
  EXPECT_FALSE(NameList("eth,ib").selects("lo"));
  EXPECT_TRUE(NameList("eth1").selects("eth10"));
  EXPECT_FALSE(NameList("=eth1").selects("eth10"));
  EXPECT_TRUE(NameList("=eth0,eth1").selects("eth1"));
  EXPECT_FALSE(NameList("^docker,lo").selects("lo"));
  EXPECT_TRUE(NameList("^docker,lo").selects("eth0"));
  EXPECT_TRUE(NameList("^=eth1").selects("eth10"));
  EXPECT_FALSE(NameList("^=eth1").selects("eth1"));
}

TEST(Settings, IntegersAreReadAsTheyWereMeant) {
  EXPECT_EQ(parseInteger("0x10"), 16);
  EXPECT_EQ(parseInteger("010"), 8);
  EXPECT_EQ(parseInteger("-1"), -1);
  EXPECT_EQ(parseInteger("4M"), 4 << 20);
  EXPECT_EQ(parseInteger("TRUE"), 1);
  for (const char* text : {"", "many", "4X", "99999999999999999999", "9999999999999G"})
    EXPECT_FALSE(parseInteger(text)) << text;
}

}  // namespace
}  // namespace tutti
