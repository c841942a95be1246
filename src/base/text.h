// Small string helpers for reading settings and writing messages.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

bool equalsIgnoringCase(std::string_view a, std::string_view b);
std::string_view trim(std::string_view text);
std::string upperCase(std::string_view text);

// Returns the pieces between separators, trimmed. Empty pieces are left out.
std::vector<std::string_view> split(std::string_view text, char separator);

// Removes `mark` from the front of `text`, and says whether it was there.
bool consume(std::string_view& text, char mark);

// Parses a number of bytes, such as "4096", "64K" or "1.5GiB", in units of 1024. Returns nothing if the text is not
// one. A number that a size_t cannot hold gives SIZE_MAX.
std::optional<size_t> parseByteSize(std::string_view text);

// An amount of data that need not be a whole number of bytes, to four digits: "341.3 KiB".
std::string nameBytes(double bytes);

// Returns a number with its noun, such as "1 rank" or "4 ranks". `ending` makes the plural.
std::string counted(size_t count, std::string_view noun, std::string_view ending = "s");

// Makes an exception's text fit inside a sentence, by removing nlohmann's "[json...]" prefix and a final full stop.
std::string_view asClause(std::string_view text);

// Replaces control characters and what is not valid UTF-8 text, which a terminal would act on and XML forbids.
std::string printable(const std::string& text);

// A list of network interfaces or HCAs in NCCL's grammar, [^][=]name,name. "^" selects all but those listed. With "=" a
// name must match exactly, and without it a name is a prefix.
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
