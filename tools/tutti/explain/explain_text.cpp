// The explanation for a terminal.
#include <fmt/format.h>

#include <map>

#include "base/text.h"
#include "common/wording.h"
#include "tutti/explain/explanation.h"

namespace tutti::cli {
namespace {

constexpr size_t kLineWidth = 116;

std::string headerText(const Explanation& explanation) {
  const ModelledJob& job = explanation.job;
  std::string text = fmt::format("{} of {} on {}, {} like {}\n", explanation.operation.collective->name,
                                 roundedSize(explanation.operation.bytes()), counted(job.ranks(), "rank"),
                                 counted(job.nodes(), "node"), printable(job.source));
  text += fmt::format(
      "A node has {} in {} on {}. The job has {}.\n", counted(job.topology.peerTable().nodes[0].size(), "rank"),
      counted(job.processes, "process", "es"), job.gpus > 0 ? counted(job.gpus, "GPU") : "the host back end",
      counted(explanation.channels, "channel"));
  if (!explanation.settings.empty())
    text += printable(fmt::format("Settings: {}", fmt::join(explanation.settings, " "))) + "\n";
  for (const std::string& note : explanation.notes) text += "Note: " + printable(note) + "\n";
  return text;
}

std::string candidatesText(const Explanation& explanation) {
  static constexpr std::array kOutcomes = {"chosen", "lost", "not allowed"};
  std::string text = "Candidates. Times and bandwidths are modelled, not measured.\n";
  text += "  algorithm          protocol  channels  latency (us)    time (us)  busbw (GB/s)\n";
  for (const JudgedPlan& each : explanation.candidates) {
    const Plan& plan = each.plan;
    const auto figure = [&](double value) { return each.hasTime ? fmt::format("{:.2f}", value) : "-"; };
    text += fmt::format("{} {:<17}  {:<8}  {:>8}  {:>12}  {:>11}  {:>12}  {}: {}\n",
                        each.outcome == JudgedPlan::Outcome::chosen ? '*' : ' ', plan.algorithm->label(),
                        nameOf(plan.protocol), plan.estimate.channels, figure(plan.estimate.latencyMicros),
                        figure(plan.micros()), figure(explanation.operation.busBandwidth(plan.micros())),
                        kOutcomes[static_cast<int>(each.outcome)], printable(each.reason));
  }
  return text;
}

std::string winnersText(const std::vector<Winner>& winners) {
  std::string text = "Winner by size\n";
  for (const Winner& winner : winners) {
    const std::string range = winners.size() == 1     ? "every size"
                              : winner.fromBytes == 0 ? "below " + roundedSize(winners[1].fromBytes)
                                                      : "from " + roundedSize(winner.fromBytes);
    text += fmt::format("  {:<12} {} {}\n", range, winner.algorithm->label(), nameOf(winner.protocol));
  }
  return text;
}

// Links that are carried alike share a heading.
std::string linksText(const Explanation& explanation) {
  if (explanation.links.list.empty()) return "One rank needs no link.\n";
  std::map<std::string, std::vector<std::string>> byKind;
  for (const ExplainedLink& link : explanation.links.list) {
    const bool hasNics = !link.how.fromNic.empty();
    const std::string path =
        link.how.path.empty() ? "" : fmt::format(", {} {}", link.how.path, hasNics ? "to the NIC" : "path");
    byKind[link.how.transport + path].push_back(
        hasNics ? printable(fmt::format("{}[{}]>{}[{}]", link.from, link.how.fromNic, link.to, link.how.toNic))
                : fmt::format("{}>{}", link.from, link.to));
  }
  std::string text =
      fmt::format("Links of {}, as sender>receiver{}\n", explanation.candidates[0].plan.algorithm->row.family,
                  explanation.links.complete ? "" : ". The job is large, so these are only the first node's");
  for (const auto& [kind, links] : byKind) {
    std::string line = "  " + kind + ":";
    for (const std::string& link : links) {
      if (line.size() + link.size() >= kLineWidth) text += std::exchange(line, "   ") + "\n";
      line += " " + link;
    }
    text += line + "\n";
  }
  return text;
}

}  // namespace

std::string toText(const Explanation& explanation) {
  return fmt::format("{}\n{}\n{}\n{}", headerText(explanation), candidatesText(explanation),
                     winnersText(explanation.winners), linksText(explanation));
}

}  // namespace tutti::cli
