// Reads the standard output of nccl-tests, in any of the layouts that it has had.
#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <map>
#include <utility>

#include "base/text.h"
#include "common/wording.h"
#include "tutti/compare/log_lines.h"
#include "tutti/compare/results.h"

namespace tutti::cli {
namespace {

using Words = std::vector<std::string_view>;

// Returns the text after `key`, or nothing if the line does not contain `key`.
std::optional<std::string_view> textAfter(std::string_view line, std::string_view key) {
  const size_t at = line.find(key);
  return at == std::string_view::npos ? std::nullopt : std::optional(trim(line.substr(at + key.size())));
}

int numberAfter(std::string_view line, std::string_view key) {
  const std::string_view rest = textAfter(line, key).value_or("");
  return numberIn<int>(rest.substr(0, rest.find_first_not_of("0123456789"))).value_or(0);
}

bool isFigure(std::string_view word) { return word == "N/A" || numberIn<double>(word); }

// The titles of a table that has lost them. Each placement has four figures, so one more is a root.
Words titlesByShape(const Words& row) {
  Words titles = {"size", "count", "type"};
  if (row.size() > 3 && !isFigure(row[3])) titles.emplace_back("redop");
  const auto figures = row.begin() + std::ssize(titles);
  if ((std::find_if_not(figures, row.end(), isFigure) - figures) % 4 == 1) titles.emplace_back("root");
  // Old layouts give the greatest error, such as 1e-07, in place of the number of wrong elements.
  const bool countsWrong = titles.back() == "root" && (titles.size() == 5 || row[3] == "-1");
  for (int placement = 0; placement < 2; ++placement)
    titles.insert(titles.end(), {"time", "algbw", "busbw", countsWrong ? "#wrong" : "error"});
  return titles;
}

class LogReader {
 public:
  void read(std::string_view raw) {
    if (raw.find("+tutti") != std::string_view::npos && library_.name != kTutti) library_ = {kTutti, kTutti};
    const auto [kind, line] = lines_.clean(raw);
    if (kind == LogLine::Kind::comment) return readComment(line);
    const Words words = split(line, ' ');
    if (kind == LogLine::Kind::rowStart && words.size() >= 3) {
      row_ = words;
      if (!hasTitles_) titles_ = titlesByShape(row_);
      // hypercube_perf leaves the operator blank.
      if (row_.size() > 3 && isFigure(row_[3]) && titles_.size() > 3 && titles_[3] == "redop")
        row_.insert(row_.begin() + 3, "none");
    } else if (!row_.empty() && words.size() >= 4 && std::all_of(words.begin(), words.begin() + 4, isFigure)) {
      row_.insert(row_.end(), words.begin(), words.end());
    }
    if (row_.empty() || row_.size() < titles_.size()) return;
    addRow();
    row_.clear();
  }

  Results finish() {
    results_.libraries = {library_};
    results_.hosts = lines_.hostCount();
    for (const auto& entry : ranks_) results_.devices.emplace_back(entry.second);
    return std::move(results_);
  }

 private:
  void readComment(std::string_view line) {
    const Words words = split(line, ' ');
    if (const int code = numberAfter(line, "nccl-library=")) library_ = ncclOfVersion(code);
    if (const auto program = textAfter(line, "Collective test starting:"))
      what_.collective = collectiveOfProgram(*program);
    if (const auto subject = textAfter(line, "format, measuring ")) {
      library_ = libraryTitled(std::string(subject->substr(0, subject->find(" at "))),
                               std::string(textAfter(*subject, " at ").value_or("")));
    }
    if (words[0] == "nThread") {
      what_.graph = numberAfter(line, "graph:") > 0;
      what_.unaligned = numberAfter(line, "unalign:") > 0 ? "pointer" : "";
      // Unnamed tests in one log may be of different collectives. Each gets its own settings, so that they are not
      // merged as repeats.
      if (what_.collective.empty() && results_.finished) settings_ = fmt::format("test {}", ++unnamedTests_);
    } else if (words[0] == "Rank") {
      readRank(line, words);
    } else if (words[0] == "size" || words[0] == "bytes") {
      readTitles(words);
    } else if (words[0] == "(B)") {
      microsInUnit_ = std::ranges::count(words, "(ms)") > 0 ? 1000 : 1;
    } else if (words[0] == "Out") {
      results_.finished = true;
      // An old log reports wrong elements only in this summary line, so they are attributed to the last sample.
      const bool hasWrongSample = !std::ranges::all_of(results_.samples, &Sample::isRight);
      if (words.back() == "FAILED" && !hasWrongSample && !results_.samples.empty())
        results_.samples.back().wrong = std::max(numberAfter(line, ":"), 1);
    }
  }

  // The list may have been trimmed or repeated, so it is the ranks' numbers that count.
  void readRank(std::string_view line, const Words& words) {
    const std::optional<int> number = numberIn<int>(words[1]);
    const auto on = std::ranges::find(words, "on");
    if (!number || *number < 0 || *number == INT_MAX || words.end() - on < 2) return;
    lines_.noteHost(on[1]);
    if (std::exchange(hasRowsSinceRanks_, false)) {
      ranks_.clear();
      groups_.clear();
    }
    ranks_[*number] = textAfter(line, "] ").value_or("A GPU");
    groups_.insert(numberAfter(line, " Group "));
    what_.divide(ranks_.rbegin()->first + 1, groups_.size());
  }

  void readTitles(const Words& words) {
    if (std::ranges::count(words, "cputime") > 0)
      throw std::invalid_argument("it has the CPU's times (-C 1), and not those of the collective");
    titles_ = words;
    hasTitles_ = true;
    // The layout of 2017 has no line of units.
    microsInUnit_ = words[0] == "bytes" ? 1000 : 1;
    titles_[0] = "size";
    std::ranges::replace(titles_, std::string_view("op"), std::string_view("redop"));
    std::ranges::replace(titles_, std::string_view("wrong"), std::string_view("#wrong"));
  }

  // Returns the current row's value in the column with this title. The titles of the measurements appear twice, and
  // `second` selects the in-place ones.
  std::string_view field(std::string_view title, bool second = false) const {
    auto found = std::ranges::find(titles_, title);
    if (second && found != titles_.end()) found = std::find(found + 1, titles_.end(), title);
    return found == titles_.end() ? "" : row_[found - titles_.begin()];
  }

  // Without titles, the unit of time shows only once a row's bandwidth is large enough not to be printed as 0.
  void inferUnit(uint64_t bytes) {
    const double bytesIfMicros =
        numberIn<double>(field("time")).value_or(0) * numberIn<double>(field("algbw")).value_or(0) * 1e3;
    const double shortfall = static_cast<double>(bytes) / bytesIfMicros;
    if (microsInUnit_ != 1 || !(shortfall > 500 && shortfall < 2000)) return;
    microsInUnit_ = 1000;
    for (Sample& sample : results_.samples) sample.times[0] *= microsInUnit_;
  }

  void addRow() {
    hasRowsSinceRanks_ = true;
    what_.type = field("type");
    what_.op = field("redop").empty() ? "none" : field("redop");
    what_.root = numberIn<int>(field("root")).value_or(-1);
    const uint64_t bytes = numberIn<uint64_t>(field("size")).value_or(0);
    if (!hasTitles_) inferUnit(bytes);
    for (const bool inPlace : {false, true}) {
      what_.inPlace = inPlace;
      const std::optional<double> time = numberIn<double>(field("time", inPlace));
      const std::optional<double> bandwidth = numberIn<double>(field("busbw", inPlace));
      // A time that was printed as 0.00 cannot be used in a ratio.
      if (!time || !bandwidth || *time == 0) continue;
      // A large count is printed with an exponent.
      const double wrong = numberIn<double>(field("#wrong", inPlace)).value_or(-1);
      results_.samples.push_back(
          {what_,
           library_.name,
           settings_,
           bytes,
           {*time * microsInUnit_},
           *bandwidth,
           wrong >= 0 ? std::optional(static_cast<uint64_t>(std::min(wrong, 1e18))) : std::nullopt});
      results_.finished = false;
    }
  }

  LogLines lines_;
  Results results_;
  LibraryRecord library_{kNccl, kNccl};
  Case what_;
  std::string settings_;
  int unnamedTests_ = 1;
  std::set<int> groups_;
  bool hasRowsSinceRanks_ = false;
  bool hasTitles_ = false;
  double microsInUnit_ = 1;
  // These are views into the text of the log.
  std::map<int, std::string_view> ranks_;  // Their devices.
  Words titles_;
  Words row_;
};

}  // namespace

Results resultsOfLog(std::string_view text) {
  std::string plain(text);
  std::ranges::replace(plain, '\t', ' ');
  std::ranges::replace(plain, '\r', '\n');
  LogReader reader;
  for (const std::string_view line : split(plain, '\n')) reader.read(line);
  return reader.finish();
}

}  // namespace tutti::cli
