#include "tutti/compare/report.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "common/wording.h"
#include "perf/table_text.h"
#include "tutti/compare/expectation.h"
#include "tutti/compare/report_page.h"
#include "tutti/compare/result_files.h"

namespace tutti::cli {
namespace {

using namespace perf;

constexpr size_t kMostReportBytes = size_t{1} << 30;

Results resultsOfAnyFormat(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  const std::string_view start = text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (start.starts_with('{')) return resultsOfJson(std::string(start));
  return isCsv(text) ? resultsOfCsv(text) : resultsOfLog(text);
}

// Merges samples of the same case, library, settings and size, as -N produces, into one with several repeats. It drops
// sizes too small to hold an element, and throws if a figure is implausible or no sample is left.
void mergeRepeats(Results& results) {
  std::vector<Sample> kept;
  std::map<std::tuple<std::string, int, std::string, std::string, uint64_t>, size_t> known;
  const auto isPlausible = [](double time) { return time > 1e-9 && time < 1e15; };
  for (Sample& sample : results.samples) {
    if (sample.bytes == 0) continue;
    if (sample.times.empty() || !std::ranges::all_of(sample.times, isPlausible) ||
        !(sample.busBandwidth >= 0 && sample.busBandwidth < 1e15)) {
      throw std::invalid_argument(fmt::format("the time or the bandwidth at {} B cannot be true", sample.bytes));
    }
    const auto [place, isNew] = known.try_emplace(
        {sample.what.title(), sample.what.ranks, sample.library, sample.settings, sample.bytes}, kept.size());
    if (isNew) {
      kept.push_back(std::move(sample));
      continue;
    }
    Sample& first = kept[place->second];
    const double before = first.time();
    first.times.insert(first.times.end(), sample.times.begin(), sample.times.end());
    first.busBandwidth *= before / first.time();
    if (!sample.isRight()) first.wrong = sample.wrong;
  }
  results.samples = std::move(kept);
  if (results.samples.empty())
    throw std::invalid_argument(
        "it has no measurement. Give the JSON or CSV of `tutti compare`, or the output or JSON of nccl-tests");
}

Results loadResults(const std::string& path) {
  try {
    std::error_code absent;
    if (std::filesystem::is_character_file(path, absent) && path != "/dev/stdin")
      throw std::invalid_argument("it is a device, and no file");
    Results results = resultsOfAnyFormat(readFile(path, kMostReportBytes));
    mergeRepeats(results);
    return results;
  } catch (const std::exception& error) {
    failWith(Exit::usage, printable(fmt::format("cannot report on {}: {:.300}.", path, asClause(error.what()))));
  }
}

struct Findings {
  std::vector<std::string> regressions;
  std::vector<std::string> noise;  // Times past the threshold that their repeats do not bear out.
  size_t compared = 0;
  bool restsOnOneSample = false;
};

void findRegressions(const CaseTable& table, const Column& column, double percent, Findings& findings) {
  const auto describe = [&](uint64_t bytes, const std::string& what) {
    return fmt::format("{}, {}, {} B: {}", column.label(), table.title(), bytes, what);
  };
  const auto regression = [&](uint64_t bytes, const std::string& what) {
    findings.regressions.push_back(describe(bytes, what));
  };
  for (const auto& [bytes, sample] : column.samples) {
    if (!sample->isRight()) regression(bytes, "wrong results");
  }
  if (!column.baseline) return;
  const Column& baseline = table.columns[*column.baseline];
  for (const auto& [bytes, ratio] : table.ratios(column)) {
    ++findings.compared;
    // Rounding must not fail a time that is exactly at the threshold.
    const double slower = 100 / ratio - 100;
    if (slower <= percent + 1e-9) continue;
    const Sample& sample = *column.at(bytes);
    const bool isSure = sample.isSurelySlowerThan(*baseline.at(bytes), 1 + percent / 100);
    (isSure ? findings.regressions : findings.noise)
        .push_back(describe(bytes, fmt::format("{:.1f}% more time", slower)));
    findings.restsOnOneSample |= isSure && sample.times.size() == 1;
  }
  const auto isOfColumn = [&](const Refusal& each) {
    return each.library == column.library && each.settings == column.settings;
  };
  if (std::ranges::none_of(column.run->results.refusals, isOfColumn)) return;
  for (const auto& entry : baseline.samples) {
    if (column.at(entry.first) == nullptr) regression(entry.first, "no longer runs");
  }
}

// Whether the run lacks a case or a size that the baseline has.
bool endsEarlier(const SavedRun& run, const SavedRun& baseline, std::span<const CaseTable> tables) {
  const auto hasTime = [](const CaseTable& table, const SavedRun& each, uint64_t bytes) {
    return std::ranges::any_of(table.columns,
                               [&](const Column& column) { return column.run == &each && column.at(bytes); });
  };
  return std::ranges::any_of(tables, [&](const CaseTable& table) {
    // `tutti compare` times nothing in place, but the baseline may be a log.
    return !table.what.inPlace && std::ranges::any_of(table.sizes, [&](uint64_t bytes) {
      return hasTime(table, baseline, bytes) && !hasTime(table, run, bytes);
    });
  });
}

Exit checkThreshold(std::span<const SavedRun> runs, std::span<const CaseTable> tables, double percent) {
  Findings findings;
  std::vector<std::string>& regressions = findings.regressions;
  const size_t& compared = findings.compared;
  for (const SavedRun& run : runs.subspan(1)) {
    const size_t before = compared + regressions.size();
    if (!run.results.finished) regressions.push_back(run.name + " was cut short");
    for (const CaseTable& table : tables) {
      for (const Column& column : table.columns) {
        if (column.run == &run) findRegressions(table, column, percent, findings);
      }
    }
    if (compared + regressions.size() == before) {
      failWith(Exit::usage, printable(fmt::format("{} has no case, settings and size in common with {}, so --threshold "
                                                  "has nothing to compare.",
                                                  run.name, runs[0].name)));
    }
    if (!run.results.saysWhetherFinished && endsEarlier(run, runs[0], tables))
      regressions.push_back(run.name + " may have been cut short: it lacks times that the baseline has");
  }
  printLine("#");
  for (const std::string& each : findings.noise) printLine("# Within the noise of its repeats : {}", printable(each));
  for (const std::string& regression : regressions) printLine("# Regression : {}", printable(regression));
  if (findings.restsOnOneSample)
    printLine(
        "# A time that was measured only once may be noise. To repeat it, use -N, or --repeats in `tutti compare`.");
  printLine("# Threshold of {:g}% : {} in {} {}", percent, counted(regressions.size(), "regression"),
            counted(compared, "comparison"), regressions.empty() ? "OK" : "FAILED");
  return regressions.empty() ? Exit::success : Exit::wrongResult;
}

void checkReportOptions(const ReportOptions& options) {
  if (options.thresholdPercent && !(*options.thresholdPercent >= 0 && std::isfinite(*options.thresholdPercent)))
    fail(Exit::usage, "--threshold must be a percentage from 0 up.");
  if (options.thresholdPercent && options.inputs.size() < 2 && !options.expected.job.node.isGiven())
    fail(Exit::usage, "--threshold needs a baseline and at least one more run.");
  if (options.expected.job.node.isGiven() && options.inputs.size() > 1) fail(Exit::usage, "--expect takes one run.");
  ResultFiles().requireWritable({options.html, options.svg});
  for (const std::string& input : options.inputs) {
    std::error_code absent;
    if (std::filesystem::equivalent(input, options.html, absent) ||
        std::filesystem::equivalent(input, options.svg, absent))
      fail(Exit::usage, "{} is one of the runs, and would be overwritten.", input);
  }
}

}  // namespace

Exit report(const ReportOptions& options) {
  checkReportOptions(options);
  std::vector<SavedRun> runs;
  runs.reserve(options.inputs.size());
  for (const std::string& path : options.inputs)
    runs.push_back({options.inputs.size() > 1 ? path : "", loadResults(path)});
  Expectation expectation;
  if (options.expected.job.node.isGiven()) {
    expectation = expectationOf(runs[0].results, options.expected);
    runs[0].name = options.inputs[0];
    runs.insert(runs.begin(), {"expected", expectation.predicted});
  }
  const std::vector<CaseTable> tables = tablesOf(runs);
  for (const SavedRun& run : runs) printMetadata(run);
  printTables(tables);
  if (!expectation.verdict.empty()) printLine("#");
  for (const std::string& line : expectation.verdict) printLine("# {}", printable(line));

  if (!options.html.empty()) replaceFile(options.html, reportPage(runs));
  if (!options.svg.empty()) {
    const std::string picture = plotFile(tables, options.plotted, options.title);
    if (picture.empty()) fail(Exit::usage, "there is nothing to plot. A ratio needs a baseline with the same cases.");
    replaceFile(options.svg, picture);
  }
  return options.thresholdPercent ? checkThreshold(runs, tables, *options.thresholdPercent) : Exit::success;
}

}  // namespace tutti::cli
