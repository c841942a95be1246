#include "tutti/explain/explain.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/settings/findings.h"
#include "base/text.h"
#include "common/wording.h"
#include "device/backend.h"
#include "perf/options.h"
#include "plan/planner.h"
#include "tutti/explain/explanation.h"

namespace tutti::cli {
namespace {

using Outcome = Verdict::Outcome;

// Blocks that lie side by side are multiples of this in the perf tools.
constexpr size_t kBlockUnit = 16;
constexpr size_t kLargestBlock = size_t{1} << 36;

// Also by its function's name, such as AllReduce.
const perf::Collective& findCollective(const std::string& name) {
  for (const perf::Collective& each : perf::collectives()) {
    if (equalsIgnoringCase(name, each.function)) return each;
  }
  return perf::findByName(perf::collectives(), name, "a collective");
}

bool isSameChoice(const Plan& a, const Plan& b) { return a.algorithm == b.algorithm && a.protocol == b.protocol; }

// The planner costs one transfer of a pairwise collective. The rounds of the whole call take turns on the channels, and
// together they can go no faster than the wires of the busiest rank or node.
Plan ofWholeCall(Plan plan, const Planner& planner, const ImaginedJob& job, Collective collective, size_t blockBytes) {
  const int ranks = job.ranks();
  if (!info(collective).pairwise || collective == Collective::send || ranks == 1) return plan;
  if (plan.algorithm == Algorithm::custom) return plan;
  const auto turns = static_cast<double>(divideUp(ranks - 1, planner.channels() / planner.channelsPerPeer()));
  const double locals = job.nodes() > 1 ? static_cast<double>(job.map.peerTable().nodes[0].size()) : 1;
  const double blocks = (collective == Collective::allToAll ? locals : 1) * (ranks - locals);
  const double overhead = static_cast<double>(kMiB) / static_cast<double>(LinkFormat{kMiB}.payloadBytes(plan.protocol));
  const double onWires = blocks * static_cast<double>(blockBytes) * overhead / job.map.costs().ring.speed / 1000;
  plan.transferMicros = std::max(plan.micros() * turns - plan.latencyMicros, onWires);
  return plan;
}

std::string whySlower(const Plan& loser, const Plan& winner) {
  const double extraLatency = loser.latencyMicros - winner.latencyMicros;
  const double extraTransfer = loser.transferMicros - winner.transferMicros;
  if (extraLatency + extraTransfer <= 0) return "no faster than the one chosen";
  const bool byLatency = extraLatency > extraTransfer;
  return fmt::format("{}{:.2f} times as slow: {:.2f} us more {}",
                     loser.algorithm == Algorithm::pairwise ? "one transfer is " : "", loser.micros() / winner.micros(),
                     byLatency ? extraLatency : extraTransfer, byLatency ? "latency" : "to move the bytes");
}

// Where the tuning file decides, the reasons are its times.
void citeMeasurements(const std::vector<Planner::Candidate>& candidates, std::vector<Verdict>& verdicts) {
  if (std::ranges::none_of(candidates, [](const auto& each) { return each.measuredMicros.has_value(); })) return;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!candidates[i].isOpen) continue;
    if (verdicts[i].outcome != Outcome::chosen) verdicts[i].outcome = Outcome::lost;
    const std::optional<double> time = candidates[i].measuredMicros;
    verdicts[i].reason =
        time ? fmt::format("{:.2f} us by the tuning file", *time) : "the tuning file has no time for it";
  }
}

Tuning consultTuning(const ExplainOptions& options, const Settings& settings, Explanation& explanation) {
  Tuning tuning = Tuning::read(settings.text("TUTTI_TUNING_FILE"));
  if (tuning.path.empty()) return tuning;
  const ClusterTopology& map = explanation.job.map;
  // A topology file does not name the model of its GPUs.
  if (options.job.file.empty()) tuning.requireDevice(modelOf(map.peerTable().peers[0].device));
  std::string note = fmt::format("The tuning file {} has {} for this job ({}).", tuning.path,
                                 tuning.jobs.contains(map.describe()) ? "times" : "no times", map.describe());
  if (tuning.jobs.contains(map.describe())) {
    note += " They decide for the collectives and between the sizes that were measured.";
  } else {
    for (const auto& job : tuning.jobs) note += fmt::format(" It has some for ({}).", job.first);
  }
  explanation.notes.push_back(note);
  return tuning;
}

std::vector<Verdict> judge(const Planner& planner, const ImaginedJob& job, Collective collective, size_t blockBytes) {
  const Plan winner = planner.plan(collective, blockBytes);
  std::vector<Verdict> verdicts;
  const std::vector<Planner::Candidate> candidates = planner.candidates(collective, blockBytes);
  for (const Planner::Candidate& candidate : candidates) {
    const Plan whole = ofWholeCall(candidate.plan, planner, job, collective, blockBytes);
    if (isSameChoice(candidate.plan, winner)) {
      verdicts.push_back({whole, Outcome::chosen, "the fastest that is allowed"});
    } else if (!candidate.veto.empty()) {
      verdicts.push_back({whole, Outcome::notAllowed, candidate.veto});
    } else {
      verdicts.push_back({whole, Outcome::lost, whySlower(candidate.plan, winner)});
    }
  }
  citeMeasurements(candidates, verdicts);
  std::ranges::stable_sort(verdicts, {},
                           [](const Verdict& each) { return std::pair(each.outcome, each.plan.micros()); });
  return verdicts;
}

// Steps up through the sizes, and bisects where the choice has changed.
std::vector<Reign> findReigns(const Planner& planner, Collective collective, const perf::Operation& operation) {
  const size_t blocks = operation.bytes() / operation.blockBytes();
  const size_t unit = blocks > 1 ? kBlockUnit : 1;
  const auto choiceAt = [&](size_t units) { return planner.plan(collective, units * unit); };
  Plan current = choiceAt(1);
  std::vector<Reign> reigns = {{0, current.algorithm, current.protocol}};
  for (size_t low = 1; low * unit < std::max(kLargestBlock, operation.blockBytes());) {
    size_t high = low + 1 + low / 64;
    if (!isSameChoice(choiceAt(high), current)) {
      while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        (isSameChoice(choiceAt(middle), current) ? low : high) = middle;
      }
      current = choiceAt(high);
      reigns.push_back({high * unit * blocks, current.algorithm, current.protocol});
    }
    low = high;
  }
  return reigns;
}

perf::Operation sizeCall(const perf::Collective& collective, size_t bytes, int ranks, std::vector<std::string>& notes) {
  const perf::DataType& bytewise = perf::findByName(perf::dataTypes(), "int8", "a data type");
  perf::Operation operation = perf::Operation{&collective, &bytewise, &perf::kNoOperator, 0, ranks}.sized(bytes);
  if (operation.count == 0) operation.count = kBlockUnit;
  if (operation.bytes() != bytes) {
    notes.push_back(fmt::format("The size is rounded to {} blocks of {} bytes, as each is a multiple of {}.", ranks,
                                operation.count, kBlockUnit));
  }
  return operation;
}

void addSettings(Explanation& explanation, const Settings& settings) {
  for (size_t row = 0; row < kSettingRows.size(); ++row) {
    const SettingRow& setting = kSettingRows[row];
    if (settings.given(row) == nullptr || setting.scope == SettingScope::logging || setting.name == "TUTTI_TOKEN")
      continue;
    if (!settings.spelling(row).empty())
      explanation.settings.push_back(fmt::format("{}={}", setting.name, settings.spelling(row)));
  }
  for (const Finding& finding : examine(settings)) {
    if (finding.level == Finding::Level::warning) explanation.notes.push_back(finding.text);
  }
}

std::string study(const ExplainOptions& options) {
  const perf::Collective& named = findCollective(options.collective);
  const Collective collective = collectiveNamed(named.function).value_or(Collective::allReduce);
  const size_t bytes = parseSize(options.size, "--size");
  if (bytes == 0) perf::fail(perf::Exit::badSizes, "a call of no bytes does nothing. Give a --size above 0.");

  const Settings settings = Settings::fromEnvironment();
  const ImaginedJob job = imagineJob(options.job, settings);
  Explanation explanation{.job = job, .notes = job.notes};
  Planner planner(job.map, settings, consultTuning(options, settings, explanation));
  explanation.operation = sizeCall(named, bytes, job.ranks(), explanation.notes);
  explanation.verdicts = judge(planner, job, collective, explanation.operation.blockBytes());
  explanation.reigns = findReigns(planner, collective, explanation.operation);
  explanation.links = linksOf(job, planner, settings, collective, explanation.verdicts[0].plan);
  if (std::string complaint = planner.takeComplaint(collective); !complaint.empty())
    explanation.notes.push_back(std::move(complaint));
  addSettings(explanation, settings);
  return options.json ? toJson(explanation) : toText(explanation);
}

}  // namespace

perf::Exit explain(const ExplainOptions& options) {
  try {
    fmt::print("{}", study(options));
  } catch (const Error& error) {
    perf::failWith(perf::Exit::usage, printable(error.what()));
  }
  return perf::Exit::success;
}

}  // namespace tutti::cli
