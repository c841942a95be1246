// A set of an enumeration's values, as one word.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace tutti {

template <class Enum>
class EnumSet {
 public:
  constexpr EnumSet() = default;
  constexpr EnumSet(std::initializer_list<Enum> values) {
    for (const Enum value : values) insert(value);
  }

  constexpr void insert(Enum value) { bits_ |= bitOf(value); }
  constexpr bool contains(Enum value) const { return (bits_ & bitOf(value)) != 0; }
  constexpr int size() const { return std::popcount(bits_); }
  // How many members come before `value`.
  constexpr int indexOf(Enum value) const { return std::popcount(bits_ & (bitOf(value) - 1)); }

 private:
  static constexpr uint32_t bitOf(Enum value) { return uint32_t{1} << static_cast<int>(value); }

  uint32_t bits_ = 0;
};

}  // namespace tutti
