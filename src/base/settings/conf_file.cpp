#include "base/settings/conf_file.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/fork.h"
#include "base/text.h"

namespace tutti {
namespace {

constexpr size_t kMaxBytes = size_t{16} << 20;
constexpr size_t kMaxAssignments = 1000;
constexpr size_t kMaxBytesShown = 80;
constexpr size_t kMaxSkippedLinesShown = 20;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

Error malformed(const std::string& path, int line, std::string_view problem) {
  return {ncclInvalidUsage, fmt::format("{}:{}: {}", path, line, problem)};
}

std::string readBytes(const std::string& path) {
  std::string bytes = readPrefix(path, kMaxBytes + 1, UnopenedPipe::isEmpty);
  if (bytes.size() <= kMaxBytes) return bytes;
  throw Error(ncclInvalidUsage, fmt::format("{} is larger than 16 MiB. Is it really a file of settings?", path));
}

bool hasUtf16Mark(std::string_view bytes) { return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"); }

// Finds a value that a word processor has quoted, or whose closing quote it has replaced.
bool isInCurlyQuotes(std::string_view value) {
  constexpr std::array<std::string_view, 6> kInUtf8 = {"“", "”", "„", "‘", "’", "‚"};
  constexpr std::string_view kInWindows1252 = "\x91\x92\x93\x94";  // No UTF-8 text starts with one of these bytes.
  if (value.empty()) return false;
  const char first = value.front();
  const bool isUnclosed = (first == '"' || first == '\'') && value.find(first, 1) == std::string_view::npos;
  const auto isQuotedBy = [&](std::string_view quote) {
    return value.starts_with(quote) || (isUnclosed && value.find(quote) != std::string_view::npos);
  };
  return kInWindows1252.find(first) != std::string_view::npos || std::ranges::any_of(kInUtf8, isQuotedBy);
}

// Removes the first line from `text` and returns it. Lines end in LF, CRLF or CR. A UTF-8 byte order mark is skipped on
// any line, because concatenating files leaves marks in the middle.
std::string_view takeLine(std::string_view& text) {
  std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  consume(text, '\r');
  consume(text, '\n');
  if (line.starts_with(kUtf8Mark)) line.remove_prefix(kUtf8Mark.size());
  return trim(line);
}

bool isName(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

// Returns the value in `rest`, the text after the "=". As in a shell, a # starts a comment only after a blank and
// outside quotes. There is no value if a quote is unclosed or is followed by more text, or if a second assignment
// follows.
std::optional<std::string_view> valueIn(std::string_view rest) {
  const std::string_view text = trim(rest);
  if (text.starts_with('"') || text.starts_with('\'')) {
    const size_t end = text.find(text.front(), 1);
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view after = trim(text.substr(end + 1));
    if (!after.empty() && !after.starts_with('#')) return std::nullopt;
    return trim(text.substr(1, end - 1));
  }
  const std::string_view value = trim(rest.substr(0, std::min(rest.find(" #"), rest.find("\t#"))));
  const size_t blank = value.find_first_of(" \t");
  const bool holdsAnother = blank != std::string_view::npos && value.find('=', blank) != std::string_view::npos;
  return holdsAnother ? std::nullopt : std::optional(value);
}

// A line that holds no setting is passed over, as in NCCL, and noted in `file`.
std::optional<Assignment> parseLine(std::string_view line, ConfFile& file, int number) {
  const std::string& path = file.path;
  const auto expected = [&](std::string_view form) {
    // The token is a secret, so its line is never quoted in a message.
    const std::string found = line.find("TUTTI_TOKEN") != std::string_view::npos
                                  ? " on the line with TUTTI_TOKEN"
                                  : fmt::format(", but found {:?}", line.substr(0, kMaxBytesShown));
    if (file.skippedLines.size() < kMaxSkippedLinesShown)
      file.skippedLines.push_back(fmt::format("{}:{}: expected {}{}. The line is ignored.", path, number, form, found));
    return std::nullopt;
  };
  const size_t equals = line.find('=');
  std::string_view name = trim(line.substr(0, equals));
  if (name.starts_with("export ") || name.starts_with("export\t")) name = trim(name.substr(sizeof "export"));
  if (equals == std::string_view::npos || !isName(name)) return expected("NAME=value or a # comment");
  if (isInCurlyQuotes(trim(line.substr(equals + 1)))) {
    throw malformed(path, number,
                    fmt::format("the value of {} is in curly quotes. Remove them.", name.substr(0, kMaxBytesShown)));
  }
  const std::optional<std::string_view> value = valueIn(line.substr(equals + 1));
  if (!value) return expected("one value, bare or in a pair of quotes");
  return Assignment{.name = std::string(name), .value = std::string(*value), .file = path, .line = number};
}

// Throws at the first line that shows a damaged file. The assignments before it stay in `file`, so that the error is
// written to the log that they configure. Comments and values may be in any 8-bit encoding.
void parse(std::string_view text, ConfFile& file) {
  if (hasUtf16Mark(text))
    throw malformed(file.path, 1, "this file is UTF-16, which NCCL cannot read either; save it as UTF-8.");
  std::set<std::pair<std::string, std::string>> seen;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = takeLine(text);
    if (line.find('\0') != std::string_view::npos) {
      throw malformed(file.path, number, "this line has a zero byte, so the file may be UTF-16; save it as UTF-8.");
    }
    if (line.empty() || line.starts_with('#')) continue;
    std::optional<Assignment> assignment = parseLine(line, file, number);
    if (!assignment || !seen.emplace(assignment->name, assignment->value).second) continue;
    if (seen.size() > kMaxAssignments) {
      throw malformed(file.path, number, fmt::format("a file may have at most {} settings.", kMaxAssignments));
    }
    file.assignments.push_back(std::move(*assignment));
  }
}

struct LoadedFiles {
  ProcessMutex mutex;
  std::map<std::string, ConfFile> byPath;
};

}  // namespace

std::string Assignment::source() const { return file.empty() ? "environment" : fmt::format("{}:{}", file, line); }

ConfFile readConfFile(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) {
    return {.path = path, .state = ConfFile::State::absent, .problem = systemError("read " + path).what()};
  }
  ConfFile file{path};
  try {
    parse(readBytes(path), file);
  } catch (const Error& error) {
    file.state = error.code() == ncclSystemError ? ConfFile::State::unreadable : ConfFile::State::malformed;
    file.problem = error.what();
  }
  return file;
}

const ConfFile& confFile(const std::string& path) {
  auto& loaded = processWide<LoadedFiles>();
  const std::scoped_lock lock(loaded.mutex);
  const auto found = loaded.byPath.find(path);
  return found != loaded.byPath.end() ? found->second : loaded.byPath.emplace(path, readConfFile(path)).first->second;
}

}  // namespace tutti
