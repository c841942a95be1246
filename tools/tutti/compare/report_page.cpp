#include "tutti/compare/report_page.h"

#include <fmt/core.h>

#include "common/wording.h"
#include "tutti/compare/plot.h"

namespace tutti::cli {
namespace {

constexpr char kReportHead[] = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Tutti benchmark report</title>
<style>
body { font: 15px/1.45 sans-serif; color: #222; background: white; max-width: 1100px; margin: 24px auto; padding: 0 16px }
h2 { font-size: 19px; margin: 32px 0 8px; border-top: 1px solid #ddd; padding-top: 16px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 16px }
dt { color: #666 }
dd { margin: 0 }
dd, li, h2, h3 { overflow-wrap: anywhere }
ul { list-style: none; padding: 0; margin: 0 0 8px; columns: 340px }
figure { margin: 0; overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-top: 8px }
th, td { text-align: right; padding: 2px 10px; white-space: nowrap }
th { border-bottom: 1px solid #999 }
tr:nth-child(even) { background: #f5f5f5 }
.wins { font-weight: bold; background: #d9f0e6 }
.wrong { font-weight: bold; background: #fbdccb }
</style>
<h1>Tutti benchmark report</h1>
)";

// Escapes text, so that a name from a result file cannot become markup.
std::string escapeHtml(const std::string& text) {
  std::string safe;
  for (const char letter : printable(text)) {
    const bool isSpecial = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += isSpecial ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::string metadataHtml(const SavedRun& run) {
  std::string html = run.name.empty() ? "<dl>\n" : fmt::format("<h3>{}</h3>\n<dl>\n", escapeHtml(run.name));
  for (const auto& [name, value] : metadataOf(run.results))
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", name, escapeHtml(value));
  return html + "</dl>\n";
}

std::string tableHtml(const CaseTable& table) {
  std::string html = "<figure><table>\n";
  const char* tag = "th";
  for (const std::vector<std::string>& row : table.cells()) {
    html += "<tr>";
    for (const std::string& cell : row) {
      const char* kind = cell.ends_with('*') ? " class=\"wins\"" : cell.starts_with("WRONG") ? " class=\"wrong\"" : "";
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, kind, escapeHtml(cell));
    }
    html += "</tr>\n";
    tag = "td";
  }
  return html + "</table></figure>\n";
}

std::string caseHtml(const CaseTable& table) {
  std::string html = fmt::format("<h2>{}</h2>\n<ul>\n", escapeHtml(table.title()));
  for (size_t index = 0; index < table.columns.size(); ++index)
    html += fmt::format("<li>{} [{}] {}</li>\n", swatch(index), index + 1, escapeHtml(table.columns[index].label()));
  html += "</ul>\n<figure>\n";
  for (const Quantity quantity : {Quantity::time, Quantity::bandwidth, Quantity::ratio})
    html += plotPanel(table, quantity);
  return html + "</figure>\n" + tableHtml(table);
}

}  // namespace

std::string reportPage(std::span<const SavedRun> runs) {
  std::string html = kReportHead;
  for (const SavedRun& run : runs) html += metadataHtml(run);
  html += fmt::format("<p>Each time is that of one operation: the median, where there were repeats. {}</p>\n",
                      escapeHtml(kTableKey));
  for (const CaseTable& table : tablesOf(runs)) html += caseHtml(table);
  return html + "</html>\n";
}

}  // namespace tutti::cli
