#include "tutti/compare/case_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "common/wording.h"
#include "perf/table_text.h"

namespace tutti::cli {
namespace {

// Whether `partial` equals `known` in every field that it has. An old nccl-tests log may lack its collective, and a
// truncated one its number of ranks. Their samples join the first table that fits.
bool fitsCase(Case partial, const Case& known) {
  if (partial.collective.empty()) partial.collective = known.collective;
  if (partial.ranks == 0) partial.ranks = known.ranks;
  return partial == known;
}

CaseTable& tableFor(std::vector<CaseTable>& tables, const Case& what) {
  for (CaseTable& table : tables) {
    if (fitsCase(what, table.what)) return table;
    if (!fitsCase(table.what, what)) continue;
    table.what = what;
    return table;
  }
  return tables.emplace_back(CaseTable{what});
}

Column& columnFor(CaseTable& table, const SavedRun& run, const std::string& library, const std::string& settings) {
  const auto isOfLibrary = [&](const Column& each) { return each.run == &run && each.library == library; };
  for (Column& column : table.columns) {
    if (isOfLibrary(column) && column.settings == settings) return column;
  }
  const auto last = std::find_if(table.columns.rbegin(), table.columns.rend(), isOfLibrary);
  return *table.columns.insert(last == table.columns.rend() ? table.columns.end() : last.base(),
                               {&run, library, settings});
}

// Finds a column's baseline. If the first run has no column of the same library and settings, but has only one column,
// that one is used. So a log of NCCL can be the baseline of a log of Tutti.
std::optional<size_t> baselineOf(const CaseTable& table, const Column& column, std::span<const SavedRun> runs) {
  const bool isAlone = runs.size() == 1;
  if (isAlone ? column.library != kTutti : column.run == runs.data() || column.library == kCopies) return std::nullopt;
  std::vector<size_t> ofFirstRun;
  for (size_t index = 0; index < table.columns.size(); ++index) {
    const Column& other = table.columns[index];
    if (other.run != runs.data() || other.library == kCopies) continue;
    if (other.library == (isAlone ? kNccl : column.library) && other.settings == column.settings) return index;
    ofFirstRun.push_back(index);
  }
  return !isAlone && ofFirstRun.size() == 1 ? std::optional(ofFirstRun[0]) : std::nullopt;
}

std::string timeCell(const CaseTable& table, const Column& column, uint64_t bytes) {
  const Sample* sample = column.at(bytes);
  if (sample == nullptr) return "n/a ";
  if (!sample->isRight()) return "WRONG ";
  return fmt::format("{:.2f}{}", sample->time(), table.isFastest(column, bytes) ? '*' : ' ');
}

}  // namespace

const Sample* Column::at(uint64_t bytes) const {
  const auto found = samples.find(bytes);
  return found != samples.end() ? found->second : nullptr;
}

std::string Column::label() const {
  return (run->name.empty() ? "" : run->name + ": ") + library + (settings.empty() ? "" : " " + settings);
}

std::string CaseTable::title() const {
  return what.title() + (what.ranks > 0 ? fmt::format(", {} ranks", what.ranks) : "");
}

std::map<uint64_t, double> CaseTable::ratios(const Column& column) const {
  std::map<uint64_t, double> bySize;
  for (const auto& [bytes, sample] : column.samples) {
    const Sample* base = column.baseline ? columns[*column.baseline].at(bytes) : nullptr;
    if (base != nullptr && base->isRight() && sample->isRight()) bySize[bytes] = base->time() / sample->time();
  }
  return bySize;
}

bool CaseTable::isFastest(const Column& column, uint64_t bytes) const {
  const Sample* fastest = nullptr;
  int alternatives = 0;
  for (const Column& other : columns) {
    if (other.run != column.run || other.library != column.library || other.library == kCopies) continue;
    ++alternatives;
    const Sample* sample = other.at(bytes);
    if (sample != nullptr && sample->isRight() && (fastest == nullptr || sample->time() < fastest->time()))
      fastest = sample;
  }
  return alternatives > 1 && fastest != nullptr && fastest == column.at(bytes);
}

std::vector<std::vector<std::string>> CaseTable::cells() const {
  std::vector<std::vector<std::string>> rows = {{"size (B)"}};
  for (const uint64_t bytes : sizes) rows.push_back({std::to_string(bytes)});
  std::vector<std::string> means(1 + columns.size());
  means[0] = "geom. mean";
  for (size_t index = 0; index < columns.size(); ++index) {
    rows[0].push_back(fmt::format("[{}] us ", index + 1));
    for (size_t row = 0; row < sizes.size(); ++row)
      rows[row + 1].push_back(timeCell(*this, columns[index], sizes[row]));
  }
  for (size_t index = 0; index < columns.size(); ++index) {
    const std::map<uint64_t, double> bySize = ratios(columns[index]);
    if (bySize.empty()) continue;
    rows[0].push_back(fmt::format("[{}]/[{}]", columns[index].baseline.value_or(0) + 1, index + 1));
    std::vector<double> all;
    for (size_t row = 0; row < sizes.size(); ++row) {
      if (bySize.contains(sizes[row])) all.push_back(bySize.at(sizes[row]));
      rows[row + 1].push_back(bySize.contains(sizes[row]) ? fmt::format("{:.2f}", all.back()) : "n/a");
    }
    means.push_back(fmt::format("{:.2f}", geometricMean(all)));
  }
  if (means.size() > 1 + columns.size()) rows.push_back(means);
  return rows;
}

std::vector<CaseTable> tablesOf(std::span<const SavedRun> runs) {
  std::vector<CaseTable> tables;
  for (const SavedRun& run : runs) {
    for (const Sample& sample : run.results.samples)
      columnFor(tableFor(tables, sample.what), run, sample.library, sample.settings).samples[sample.bytes] = &sample;
    for (CaseTable& table : tables) {
      for (const Refusal& refusal : run.results.refusals) columnFor(table, run, refusal.library, refusal.settings);
    }
  }
  for (CaseTable& table : tables) {
    std::set<uint64_t> sizes;
    for (Column& column : table.columns) {
      column.baseline = baselineOf(table, column, runs);
      for (const auto& entry : column.samples) sizes.insert(entry.first);
    }
    table.sizes.assign(sizes.begin(), sizes.end());
  }
  return tables;
}

std::vector<std::pair<std::string, std::string>> metadataOf(const Results& results) {
  std::vector<std::pair<std::string, std::string>> facts;
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) facts.emplace_back(name, printable(value));
  };
  for (const LibraryRecord& library : results.libraries)
    add("Library", library.title + (library.path.empty() ? "" : " at " + library.path));
  if (results.isModelled()) add("Modelled", "These times are predicted by `tutti simulate`, and were not measured.");
  add("Ranks", results.placement);
  // A large job has too many to name each, so they are counted by model.
  std::map<std::string, int> ranksOfModel;
  for (const std::string& device : results.devices) ++ranksOfModel[device.substr(0, device.find(" ["))];
  for (const auto& [model, ranks] : ranksOfModel)
    add("Hardware", fmt::format("{} for {}", model, counted(ranks, "rank")));
  add("Started", results.startTime);
  add("Command", fmt::to_string(fmt::join(results.arguments, " ")));
  add("Variables", fmt::to_string(fmt::join(results.environment, " ")));
  for (const Refusal& refusal : results.refusals)
    add("n/a", fmt::format("{} {}: {}", refusal.library, refusal.settings, refusal.reason));
  if (!results.finished) add("Unfinished", "The run was cut short. These are the rows so far.");
  return facts;
}

void printMetadata(const SavedRun& run) {
  if (!run.name.empty()) perf::printLine("# {}", printable(run.name));
  for (const auto& [name, value] : metadataOf(run.results)) perf::printLine("#   {:<10} : {}", name, value);
}

void printTables(std::span<const CaseTable> tables) {
  if (!tables.empty()) perf::printLine("#\n# {}", kTableKey);
  for (const CaseTable& table : tables) {
    perf::printLine("#\n# {}", printable(table.title()));
    for (size_t index = 0; index < table.columns.size(); ++index)
      perf::printLine("#   [{}] {}", index + 1, printable(table.columns[index].label()));
    for (const std::vector<std::string>& row : table.cells()) {
      const bool isOfSize = row[0].find_first_not_of("0123456789") == std::string::npos;
      perf::printLine("{}{:>11}", isOfSize ? ' ' : '#', fmt::join(row, " "));
    }
  }
}

}  // namespace tutti::cli
