#include "tutti/explain/explain.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/settings/findings.h"
#include "base/text.h"
#include "comm/config.h"
#include "common/wording.h"
#include "device/backend.h"
#include "perf/options.h"
#include "plan/planner.h"
#include "tutti/explain/explanation.h"

namespace tutti::cli {
namespace {

using Outcome = JudgedPlan::Outcome;

// Blocks that lie side by side are multiples of this in the perf tools.
constexpr size_t kBlockUnit = 16;
constexpr int kMostRanksListed = 64;
constexpr size_t kLargestBlock = size_t{1} << 36;

// Also by its function's name, such as AllReduce.
const perf::Collective& findCollective(const std::string& name) {
  for (const perf::Collective& each : perf::collectives()) {
    if (equalsIgnoringCase(name, each.function)) return each;
  }
  return perf::findByName(perf::collectives(), name, "a collective");
}

std::string whySlower(const Estimate& loser, const Estimate& winner) {
  const double extraLatency = loser.latencyMicros - winner.latencyMicros;
  const double extraTransfer = loser.transferMicros - winner.transferMicros;
  if (extraLatency + extraTransfer <= 0) return "no faster than the one chosen";
  const bool byLatency = extraLatency > extraTransfer;
  return fmt::format("{:.2f} times as slow: {:.2f} us more {}", loser.micros() / winner.micros(),
                     byLatency ? extraLatency : extraTransfer, byLatency ? "latency" : "to move the bytes");
}

Tuning readTuning(const ExplainOptions& options, const Settings& settings, const ModelledJob& job) {
  Tuning tuning = Tuning::read(settings.text("TUTTI_TUNING_FILE"));
  // A topology file does not name the model of its GPUs.
  if (!tuning.path.empty() && !options.job.node.isGiven())
    tuning.requireDevice(modelOf(job.topology.peerTable().peers[0].device));
  return tuning;
}

std::string noteOnTuning(const Tuning& tuning, const Planner& planner) {
  std::string note =
      fmt::format("The tuning file {} has {} for this job ({}).", tuning.path, planner.isTuned() ? "times" : "no times",
                  describeJob(planner.topology(), planner.routing()));
  if (planner.isTuned()) return note + " They decide for the collectives and between the sizes that were measured.";
  for (const auto& job : tuning.jobs) note += fmt::format(" It has some for ({}).", job.first);
  return note;
}

std::vector<JudgedPlan> judge(const Planner& planner, Collective collective, size_t blockBytes, bool knowsSpeeds) {
  const Plan winner = planner.plan({collective, blockBytes});
  const std::vector<Planner::Candidate> candidates = planner.candidates({collective, blockBytes});
  const bool isMeasured =
      std::ranges::any_of(candidates, [](const auto& each) { return each.measuredMicros.has_value(); });
  std::vector<JudgedPlan> judged;
  for (const Planner::Candidate& candidate : candidates) {
    const bool wins = candidate.plan.isSameChoice(winner);
    JudgedPlan& entry = judged.emplace_back(JudgedPlan{candidate.plan, wins ? Outcome::chosen : Outcome::lost});
    entry.hasTime = knowsSpeeds && candidate.plan.micros() > 0;
    if (isMeasured && candidate.mayBeMeasured()) {
      const std::optional<double> time = candidate.measuredMicros;
      entry.reason = time ? fmt::format("{:.2f} us by the tuning file", *time) : "the tuning file has no time for it";
    } else if (candidate.exclusion) {
      entry.outcome = Outcome::notAllowed;
      entry.reason = candidate.exclusion->reason;
    } else {
      entry.reason = wins           ? "the fastest that is allowed"
                     : !knowsSpeeds ? "slower"
                                    : whySlower(candidate.plan.estimate, winner.estimate);
    }
  }
  std::ranges::stable_sort(judged, {},
                           [](const JudgedPlan& each) { return std::pair(each.outcome, each.plan.micros()); });
  return judged;
}

// Steps up through the sizes, and bisects where the choice has changed.
std::vector<Winner> findWinners(const Planner& planner, Collective collective, const perf::Operation& operation) {
  const size_t blocks = operation.bytes() / operation.blockBytes();
  const size_t unit = blocks > 1 ? kBlockUnit : 1;
  const auto choiceAt = [&](size_t units) { return planner.plan({collective, units * unit}); };
  Plan current = choiceAt(1);
  std::vector<Winner> winners = {{0, current.algorithm, current.protocol}};
  for (size_t low = 1; low * unit < std::max(kLargestBlock, operation.blockBytes());) {
    size_t high = low + 1 + low / 64;
    if (!choiceAt(high).isSameChoice(current)) {
      while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        (choiceAt(middle).isSameChoice(current) ? low : high) = middle;
      }
      current = choiceAt(high);
      winners.push_back({high * unit * blocks, current.algorithm, current.protocol});
    }
    low = high;
  }
  return winners;
}

// The root is rank 0, and a Send goes to the next rank, as in the perf programs.
ExplainedLinks linksOf(const ModelledJob& job, const Planner& planner, const Settings& settings, Collective collective,
                       const Plan& plan) {
  ExplainedLinks links{.complete = job.ranks() <= kMostRanksListed};
  const int senders =
      links.complete ? job.ranks() : std::min<int>(kMostRanksListed, job.topology.peerTable().nodes[0].size());
  std::map<std::tuple<int, int, std::string, std::string>, ExplainedLink> alike;
  for (int from = 0; from < senders; ++from) {
    const int root = collective == Collective::send ? (from + 1) % job.ranks() : 0;
    const std::vector<Planner::OutgoingLink> outgoing = planner.outgoingLinks(plan, collective, from, root);
    const bool hasTooMany = !links.complete && std::ssize(outgoing) > kMostRanksListed * plan.estimate.channels;
    for (const auto& [key, channel] : outgoing) {
      if (hasTooMany && key.peer >= 2 * senders) break;
      const ExplainedLink link{from, key.peer, job.describeLink(planner.routing(), from, key, channel, settings)};
      alike.try_emplace({from, key.peer, link.how.fromNic, link.how.toNic}, link)
          .first->second.channels.push_back(channel);
    }
  }
  for (auto& [ends, link] : alike) links.list.push_back(std::move(link));
  return links;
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
  const ModelledJob job = modelJob(options.job, defaultChannelBounds(settings), settings);
  const Tuning tuning = readTuning(options, settings, job);
  Planner planner(job.topology, settings, tuning);
  Explanation explanation{.job = job, .channels = planner.routing().channels(), .notes = job.notes};
  if (!job.gap.empty()) explanation.notes.push_back("No time is predicted, and the choice may not hold. " + job.gap);
  if (!tuning.path.empty()) explanation.notes.push_back(noteOnTuning(tuning, planner));
  for (const ScheduleFile& file : planner.scheduleFiles())
    explanation.notes.push_back(fmt::format("{} is \"{}\", from {}.", file.label, file.schedule.name, file.entry));
  explanation.operation = sizeCall(named, bytes, job.ranks(), explanation.notes);
  explanation.candidates = judge(planner, collective, explanation.operation.blockBytes(), job.gap.empty());
  explanation.winners = findWinners(planner, collective, explanation.operation);
  explanation.links = linksOf(job, planner, settings, collective, explanation.candidates[0].plan);
  if (std::string complaint = planner.takeComplaint(collective); !complaint.empty())
    explanation.notes.push_back(std::move(complaint));
  addSettings(explanation, settings);
  return options.json ? toJson(explanation) : toText(explanation);
}

}  // namespace

perf::Exit explain(const ExplainOptions& options) {
  fmt::print("{}", study(options));
  return perf::Exit::success;
}

}  // namespace tutti::cli
