// Reads the standard output of nccl-tests.
//
// It prints a row in three pieces, before and after each measurement. So the library's log lines land in the middle of
// rows, with no space before them, and the rest of the row follows some lines later.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "common/wording.h"
#include "tutti/compare/results.h"

namespace tutti::cli {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr char kDigits[] = "0123456789";

// Returns the text after `key`, or nothing if the line does not contain `key`.
std::optional<std::string_view> textAfter(std::string_view line, std::string_view key) {
  const size_t at = line.find(key);
  return at == kNotFound ? std::nullopt : std::optional(trim(line.substr(at + key.size())));
}

int numberAfter(std::string_view line, std::string_view key) {
  const std::string_view rest = textAfter(line, key).value_or("");
  return numberIn<int>(rest.substr(0, rest.find_first_not_of(kDigits))).value_or(0);
}

// Drops the label of `mpirun --tag-output` or of `srun --label`.
std::string_view withoutRankLabel(std::string_view line) {
  if (const size_t at = line.find("<stdout>:"); line.starts_with('[') && at != kNotFound) return line.substr(at + 9);
  const size_t first = line.find_first_not_of(' ');
  const size_t end = line.find_first_not_of(kDigits, first);
  return end != kNotFound && end > first && line.substr(end).starts_with(": ") ? line.substr(end + 2) : line;
}

class LogReader {
 public:
  void read(std::string_view line) {
    if (line.find("+tutti") != kNotFound && library_.name != kTutti) library_ = {kTutti, kTutti};
    line = withoutLogMessage(withoutRankLabel(line));
    if (trim(line).starts_with('#')) return readComment(trim(line));
    const std::vector<std::string_view> words = split(line, ' ');
    const auto isCount = [&](size_t i) { return numberIn<uint64_t>(words[i]).has_value(); };
    const auto isFigure = [](std::string_view word) { return word == "N/A" || numberIn<double>(word); };
    if (words.size() >= 3 && isCount(0) && isCount(1) && !isFigure(words[2])) {
      row_ = words;
      // hypercube_perf leaves the operator blank.
      if (words.size() > 3 && isFigure(words[3]) && titles_.size() > 3 && titles_[3] == "redop")
        row_.insert(row_.begin() + 3, "none");
    } else if (!row_.empty() && words.size() >= 4 && std::all_of(words.begin(), words.begin() + 4, isFigure)) {
      row_.insert(row_.end(), words.begin(), words.end());
    }
    if (row_.size() < titles_.size()) return;
    addRow();
    row_.clear();
  }

  Results finish() {
    results_.libraries = {library_};
    return std::move(results_);
  }

 private:
  // Returns the part of the line before any NCCL_DEBUG message. Such a message starts with a timestamp or with
  // "host:pid:thread [device]".
  std::string_view withoutLogMessage(std::string_view line) {
    const size_t mark = line.find("NCCL ");
    if (mark == kNotFound || line.starts_with('#')) return line;
    const std::string_view head = line.substr(0, std::min(mark, line.find_first_of(":[")));
    if (line[head.size()] != ':') return head;
    if (!head.starts_with(' ')) {
      hosts_.insert(head);
      return {};
    }
    // The message follows a number with no space between them. A host name may start with digits, so the boundary is
    // certain only for a host that has appeared before.
    size_t length = 0;
    for (const std::string_view host : hosts_) length = std::max(length, head.ends_with(host) ? host.size() : 0);
    if (length > 0) return head.substr(0, head.size() - length);
    const size_t word = head.rfind(' ') + 1;
    return head.substr(0,
                       head.substr(word).starts_with("N/A") ? word + 3 : head.find_first_not_of("-0123456789", word));
  }

  void readComment(std::string_view line) {
    const std::vector<std::string_view> words = split(line.substr(1), ' ');
    if (words.empty()) return;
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
      results_.devices.clear();
      // Unnamed tests in one log may be of different collectives. Each gets its own settings, so that they are not
      // merged as repeats.
      if (what_.collective.empty() && results_.finished) settings_ = fmt::format("test {}", ++unnamedTests_);
    } else if (words[0] == "Rank") {
      const auto on = std::ranges::find(words, "on");
      if (words.end() - on > 1) hosts_.insert(on[1]);
      results_.devices.emplace_back(textAfter(line, "] ").value_or("A GPU"));
    } else if (words[0] == "size") {
      titles_ = words;
    } else if (line.find("Out of bounds values") != kNotFound) {
      results_.finished = true;
      // An old log reports wrong elements only in this summary line, so they are attributed to the last sample.
      const bool hasWrongSample = !std::ranges::all_of(results_.samples, &Sample::isRight);
      if (words.back() == "FAILED" && !hasWrongSample && !results_.samples.empty())
        results_.samples.back().wrong = std::max(numberAfter(line, ":"), 1);
    }
  }

  // Returns the current row's value in the column with this title. The titles of the measurements appear twice, and
  // `second` selects the in-place ones.
  std::string_view field(std::string_view title, bool second = false) const {
    auto found = std::ranges::find(titles_, title);
    if (second && found != titles_.end()) found = std::find(found + 1, titles_.end(), title);
    return found == titles_.end() ? "" : row_[found - titles_.begin()];
  }

  void addRow() {
    what_.type = field("type");
    what_.op = field("redop").empty() ? "none" : field("redop");
    what_.root = numberIn<int>(field("root")).value_or(-1);
    what_.ranks = static_cast<int>(results_.devices.size());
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
           numberIn<uint64_t>(field("size")).value_or(0),
           {*time},
           *bandwidth,
           wrong >= 0 ? std::optional(static_cast<uint64_t>(std::min(wrong, 1e18))) : std::nullopt});
      results_.finished = false;
    }
  }

  Results results_;
  LibraryRecord library_{kNccl, kNccl};
  Case what_;
  std::string settings_;
  int unnamedTests_ = 1;
  // These are views into the text of the log.
  std::set<std::string_view> hosts_;
  std::vector<std::string_view> titles_ =
      split("size count type redop root time algbw busbw #wrong time algbw busbw #wrong", ' ');
  std::vector<std::string_view> row_;
};

}  // namespace

Results resultsOfLog(std::string_view text) {
  LogReader reader;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    reader.read(text.substr(start, end - start));
  }
  return reader.finish();
}

}  // namespace tutti::cli
