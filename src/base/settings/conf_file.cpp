#include "base/settings/conf_file.h"

#include <fmt/format.h>
#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"

namespace tutti {
namespace {

constexpr size_t kMaxBytes = size_t{16} << 20;
constexpr size_t kMaxAssignments = 1000;
constexpr size_t kMaxBytesShown = 80;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

Error malformed(const std::string& path, int line, std::string_view fault) {
  return {ncclInvalidUsage, fmt::format("{}:{}: {}", path, line, fault)};
}

std::string readBytes(const std::string& path) {
  std::string bytes = readPrefix(path, kMaxBytes + 1, UnopenedPipe::isEmpty);
  if (bytes.size() <= kMaxBytes) return bytes;
  throw Error(ncclInvalidUsage, fmt::format("{} is larger than 16 MiB. Is it really a file of settings?", path));
}

// Anything without UTF-16's byte order mark passes as it is, so comments and paths may be in any 8-bit encoding.
std::string decode(std::string bytes, const std::string& path) {
  if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return bytes;
  iconv_t opened = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(opened) == -1) throw malformed(path, 1, "iconv lacks UTF-16. Save the file as UTF-8.");
  const std::unique_ptr<void, decltype(&iconv_close)> converter(opened, iconv_close);
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t inLeft = bytes.size();
  size_t outLeft = text.size();
  iconv(converter.get(), &in, &inLeft, &out, &outLeft);
  text.resize(text.size() - outLeft);
  if (inLeft == 0) return text;
  throw malformed(path, 1 + std::ranges::count(text, '\n'), "this is not valid UTF-16. Save the file as UTF-8.");
}

// Lines end in LF, CRLF or CR. Files that were joined have byte order marks in the middle.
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

// Takes what follows the "=". As in a shell, a comment starts after a blank and outside quotes. Nothing if it is
// unclear where the value ends.
std::optional<std::string_view> valueIn(std::string_view rest) {
  using Quotes = std::pair<std::string_view, std::string_view>;
  const std::string_view text = trim(rest);
  for (const auto& [open, close] : {Quotes{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}) {
    if (!text.starts_with(open)) continue;
    const size_t end = text.find(close, open.size());
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view after = trim(text.substr(end + close.size()));
    if (!after.empty() && !after.starts_with('#')) return std::nullopt;
    return trim(text.substr(open.size(), end - open.size()));
  }
  const std::string_view value = trim(rest.substr(0, std::min(rest.find(" #"), rest.find("\t#"))));
  const size_t blank = value.find_first_of(" \t");
  const bool holdsAnother = blank != std::string_view::npos && value.find('=', blank) != std::string_view::npos;
  return holdsAnother ? std::nullopt : std::optional(value);
}

Assignment parseLine(std::string_view line, const std::string& path, int number) {
  const auto expected = [&](std::string_view form) {
    if (line.find("TUTTI_TOKEN") != std::string_view::npos)
      return malformed(path, number, fmt::format("expected {} on the line with TUTTI_TOKEN.", form));
    return malformed(path, number, fmt::format("expected {}, but found {:?}.", form, line.substr(0, kMaxBytesShown)));
  };
  const size_t equals = line.find('=');
  std::string_view name = trim(line.substr(0, equals));
  if (name.starts_with("export ") || name.starts_with("export\t")) name = trim(name.substr(sizeof "export"));
  if (equals == std::string_view::npos || !isName(name)) throw expected("NAME=value or a # comment");
  const std::optional<std::string_view> value = valueIn(line.substr(equals + 1));
  if (!value) throw expected("one value, bare or in a pair of quotes");
  return {std::string(name), std::string(*value), path, number};
}

// What precedes a bad line is kept, so that the error goes to the log that the file asks for.
void parse(std::string_view text, ConfFile& file) {
  std::set<std::pair<std::string, std::string>> seen;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = takeLine(text);
    if (line.find('\0') != std::string_view::npos) {
      throw malformed(file.path, number, "this line has a zero byte. Save the file as UTF-8 text.");
    }
    if (line.empty() || line.starts_with('#')) continue;
    Assignment assignment = parseLine(line, file.path, number);
    if (!seen.emplace(assignment.name, assignment.value).second) continue;
    if (seen.size() > kMaxAssignments) {
      throw malformed(file.path, number, fmt::format("a file may have at most {} settings.", kMaxAssignments));
    }
    file.assignments.push_back(std::move(assignment));
  }
}

struct LoadedFiles {
  std::mutex mutex;
  std::map<std::string, ConfFile> byPath;
};

}  // namespace

std::string Assignment::source() const { return file.empty() ? "environment" : fmt::format("{}:{}", file, line); }

ConfFile readConfFile(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return {path, ConfFile::State::absent, systemError("read " + path).what()};
  ConfFile file{path};
  try {
    parse(decode(readBytes(path), path), file);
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
