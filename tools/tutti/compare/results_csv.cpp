// Reads and writes results as CSV, with one record for each sample.
#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "common/wording.h"
#include "tutti/compare/results.h"

namespace tutti::cli {
namespace {

// Quotes a field if needed. Text that starts with one of "=+-@" gets an apostrophe, or a spreadsheet would run it as a
// formula.
std::string csvField(std::string_view text) {
  std::string field = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field.find_first_of(",\"\r\n") == std::string::npos ? field : '"' + field + '"';
}

// Takes one record off the front of `text`, and undoes what csvField did.
std::vector<std::string> takeRecord(std::string_view& text, char separator) {
  std::vector<std::string> fields(1);
  bool isQuoted = false;
  for (char previous = 0; !text.empty();) {
    const char letter = text.front();
    text.remove_prefix(1);
    if (letter == '"') {
      if (!isQuoted && previous == '"') fields.back() += '"';
      isQuoted = !isQuoted;
    } else if (!isQuoted && (letter == '\n' || letter == '\r')) {
      if (letter == '\r' && text.starts_with('\n')) text.remove_prefix(1);
      break;
    } else if (!isQuoted && letter == separator) {
      fields.emplace_back();
    } else {
      fields.back() += letter;
    }
    previous = letter;
  }
  if (isQuoted) throw std::invalid_argument("a quotation mark is never closed");
  for (std::string& field : fields) {
    field = std::string(trim(field));
    if (field.starts_with('\'') && field.find_first_of("=+-@\t\r") == 1) field.erase(0, 1);
  }
  return fields;
}

void addRecord(const std::vector<std::string>& titles, const std::vector<std::string>& fields, Results& results) {
  if (fields.size() != titles.size())
    throw std::invalid_argument(fmt::format("it has {} fields for {} titles", fields.size(), titles.size()));
  const auto column = [&](const char* title) {
    return std::ranges::find_if(titles, [&](const std::string& each) { return equalsIgnoringCase(each, title); });
  };
  const auto has = [&](const char* title) {
    return column(title) != titles.end() && !fields[column(title) - titles.begin()].empty();
  };
  const auto text = [&](const char* title) -> const std::string& {
    if (column(title) == titles.end()) throw std::invalid_argument(fmt::format("there is no column {}", title));
    return fields[column(title) - titles.begin()];
  };
  const auto number = [&]<class Number>(const char* title, Number /*kind*/) {
    if (const std::optional<Number> value = numberIn<Number>(text(title))) return *value;
    throw std::invalid_argument(fmt::format("its {} is '{}'", title, text(title)));
  };
  if (number("version", 0) != kResultsVersion)
    throw std::invalid_argument(fmt::format("this Tutti reads only version {} of the format", kResultsVersion));
  results.saysWhetherFinished = has("finished");
  if (has("finished") && number("finished", 0) == 0) results.finished = false;
  std::vector<double> times = {number("time_us", 0.0)};
  if (has("least_us") && has("greatest_us")) {
    const double least = number("least_us", 0.0);
    const double greatest = number("greatest_us", 0.0);
    if (least > 0 && least < greatest && least <= times[0] && times[0] <= greatest) times = {least, times[0], greatest};
  }
  const Case what{text("collective"),         text("type"),       text("op"),
                  number("root", 0),          number("ranks", 0), number("graph", 0) != 0,
                  number("in_place", 0) != 0, text("unaligned")};
  results.samples.push_back({.what = what,
                             .library = text("library"),
                             .settings = text("settings"),
                             .bytes = number("bytes", uint64_t{}),
                             .times = times,
                             .busBandwidth = number("bus_gb_s", 0.0),
                             .wrong = text("wrong").empty() ? std::nullopt : std::optional(number("wrong", uint64_t{})),
                             .algorithm = text("algorithm"),
                             .protocol = text("protocol")});
}

// A spreadsheet may have changed its case, and put a few lines above it.
size_t findTimeTitle(std::string_view text) {
  constexpr size_t kMostBytesBefore = 4096;
  constexpr std::string_view kTitle = "time_us";
  for (size_t at = 0; at < std::min(text.size(), kMostBytesBefore); ++at) {
    const bool endsWord =
        at > 0 && (std::isalnum(static_cast<unsigned char>(text[at - 1])) != 0 || text[at - 1] == '_');
    if (!endsWord && equalsIgnoringCase(text.substr(at, kTitle.size()), kTitle)) return at;
  }
  return std::string_view::npos;
}

}  // namespace

bool isCsv(std::string_view text) { return findTimeTitle(text) != std::string_view::npos; }

std::string resultsAsCsv(const Results& results) {
  std::string text =
      "version,collective,type,op,root,ranks,graph,in_place,unaligned,library,settings,bytes,time_us,least_us,"
      "greatest_us,bus_gb_s,wrong,algorithm,protocol,finished\n";
  for (const Sample& sample : results.samples) {
    const Case& what = sample.what;
    text += fmt::format("{},{},{},{},{},{},{:d},{:d},{},{},{},{},{:.3f},{:.3f},{:.3f},{:.4f},{},{},{},{:d}\n",
                        kResultsVersion, csvField(what.collective), csvField(what.type), csvField(what.op), what.root,
                        what.ranks, what.graph, what.inPlace, csvField(what.unaligned), csvField(sample.library),
                        csvField(sample.settings), sample.bytes, sample.time(), sample.leastTime(),
                        sample.greatestTime(), sample.busBandwidth, sample.wrong ? std::to_string(*sample.wrong) : "",
                        csvField(sample.algorithm), csvField(sample.protocol), results.finished);
  }
  return text;
}

Results resultsOfCsv(std::string_view text) {
  Results results{.finished = true};
  const size_t title = findTimeTitle(text);
  const size_t mark = text.find_first_of(",;\t\r\n", title);
  if (mark == std::string_view::npos || text[mark] == '\r' || text[mark] == '\n')
    throw std::invalid_argument("its columns are not separated by commas, semicolons or tabs");
  const char separator = text[mark];
  const std::string_view above = text.substr(0, text.find_last_of("\r\n", title) + 1);
  text.remove_prefix(above.size());
  const std::vector<std::string> titles = takeRecord(text, separator);
  for (auto row = 2 + std::ranges::count(above, '\n'); !text.empty(); ++row) {
    try {
      const std::vector<std::string> fields = takeRecord(text, separator);
      if (!std::ranges::all_of(fields, [](const std::string& each) { return each.empty(); }))
        addRecord(titles, fields, results);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("in row {}, {}", row, error.what()));
    }
  }
  return results;
}

}  // namespace tutti::cli
