#include "tutti/doctor/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "perf/table_text.h"

namespace tutti::doctor {
namespace {

constexpr size_t kIndent = 24;
constexpr size_t kColumns = 120;

// Prints `text` wrapped, beside the label in `line`. Control characters become spaces, because findings quote variables
// and logs.
void printWrapped(std::string line, std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  line.resize(kIndent - 1, ' ');
  for (const std::string_view word : split(text, ' ')) {
    if (line.size() >= kIndent && line.size() + 1 + word.size() > kColumns) {
      perf::printLine("{}", std::exchange(line, std::string(kIndent - 1, ' ')));
    }
    line += fmt::format(" {}", word);
  }
  perf::printLine("{}", line);
}

}  // namespace

void Report::beginStep(int step, const char* title) {
  step_ = step;
  if (prints_) perf::printLine("Step {}: {}", step, title);
}

void Report::add(const Findings& findings) {
  for (const Finding& finding : findings) {
    const auto same = std::ranges::find_if(findings_, [&](const Finding& each) {
      return each.step == step_ && each.grade == finding.grade && each.check == finding.check &&
             each.text == finding.text;
    });
    if (same == findings_.end()) {
      findings_.emplace_back(finding).step = step_;
      continue;
    }
    for (const std::string& node : finding.nodes) {
      if (std::ranges::count(same->nodes, node) == 0) same->nodes.push_back(node);
    }
  }
}

// A finding names its nodes unless it is about all.
void Report::endStep(size_t nodes) const {
  if (!prints_) return;
  for (const Finding& finding : findings_) {
    if (finding.step != step_) continue;
    const bool isAboutAll = finding.nodes.empty() || finding.nodes.size() == nodes;
    printWrapped(fmt::format("  {}  {}", nameOf(finding.grade), finding.check),
                 isAboutAll ? finding.text : fmt::format("[{}] {}", fmt::join(finding.nodes, ", "), finding.text));
    if (!finding.remedy.empty()) printWrapped("", "Remedy: " + finding.remedy);
  }
  perf::printLine("");
}

void Report::printSummary() const {
  if (!prints_) return;
  const auto tally = [&](Grade grade, const char* noun) {
    std::set<std::string> checks;
    for (const Finding& finding : findings_) {
      if (finding.grade == grade) checks.insert(finding.check);
    }
    const std::string count = counted(std::ranges::count(findings_, grade, &Finding::grade), noun);
    return checks.empty() ? count : fmt::format("{} ({})", count, fmt::join(checks, ", "));
  };
  perf::printLine("Result: {}. {}, {}, {} passed.", nameOf(grade()), tally(Grade::fail, "failure"),
                  tally(Grade::warn, "warning"), std::ranges::count(findings_, Grade::pass, &Finding::grade));
}

Grade Report::grade() const {
  Grade worst = Grade::pass;
  for (const Finding& finding : findings_) worst = std::max(worst, finding.grade);
  return worst;
}

}  // namespace tutti::doctor
