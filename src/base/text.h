// Small string helpers for reading settings and writing messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti {

bool equalsIgnoringCase(std::string_view a, std::string_view b);
std::string_view trim(std::string_view text);
std::string upperCase(std::string_view text);

// The trimmed, non-empty pieces between separators.
std::vector<std::string_view> split(std::string_view text, char separator);

// Removes `mark` from the front of `text`, and says whether it was there.
bool consume(std::string_view& text, char mark);

// Such as "1 rank" or "4 ranks".
std::string counted(size_t count, std::string_view noun, std::string_view ending = "s");

// An exception's text as part of a sentence: without the JSON library's code before it, or a full stop after.
std::string_view asClause(std::string_view text);

// NCCL's grammar for choosing interfaces and cards: [^][=]name,name. "^" excludes; without "=", names are prefixes.
class NameList {
 public:
  explicit NameList(std::string_view text);
  bool selects(std::string_view name) const;

 private:
  bool excludes_;
  bool exact_;
  std::vector<std::string> names_;
};

}  // namespace tutti
