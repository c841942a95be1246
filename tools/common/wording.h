// How the tools read and write sizes, numbers and versions.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

namespace tutti::cli {

// Parses a number of bytes such as "512", "64K" or "1.5G". If the text is malformed, it fails and names `flag`.
size_t parseSize(const std::string& text, std::string_view flag);

// A size in the short form that parseSize reads, to three digits: "512", "64K" or "1.25M".
std::string roundedSize(size_t bytes);

// An exact size, in the largest unit that divides it: "64 KiB" or "1000 B".
std::string sizeText(uint64_t bytes);

// Parses a number, and returns nothing unless that is the whole text.
template <class Number>
std::optional<Number> numberIn(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// Returns an environment variable's value, or nothing if it is unset. Fails unless the value is a number from 0 up.
std::optional<double> numberFromEnvironment(const char* name);

// Turns a code from ncclGetVersion into a title such as "NCCL 2.32.3".
std::string titleOfNccl(int versionCode);

}  // namespace tutti::cli
