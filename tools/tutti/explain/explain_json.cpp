// The explanation for programs. docs/planning.md describes the fields.
#include <nlohmann/json.hpp>

#include "tutti/explain/explanation.h"

namespace tutti::cli {
namespace {

using Json = nlohmann::ordered_json;

Json textOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json jsonOf(const JudgedPlan& candidate, const perf::Operation& operation) {
  const Plan& plan = candidate.plan;
  const auto figure = [&](double value) { return candidate.hasTime ? Json(value) : Json(); };
  return {{"algorithm", plan.algorithm->row.family},
          {"form", plan.algorithm->row.name},
          {"protocol", nameOf(plan.protocol)},
          {"channels", plan.estimate.channels},
          {"latency_us", figure(plan.estimate.latencyMicros)},
          {"time_us", figure(plan.micros())},
          {"alg_bw", figure(operation.algorithmBandwidth(plan.micros()))},
          {"bus_bw", figure(operation.busBandwidth(plan.micros()))},
          {"allowed", candidate.outcome != JudgedPlan::Outcome::notAllowed},
          {"reason", candidate.reason}};
}

Json jsonOf(const ExplainedLink& link) {
  return {{"from", link.from},
          {"to", link.to},
          {"transport", link.how.transport},
          {"path", textOrNull(link.how.path)},
          {"from_nic", textOrNull(link.how.fromNic)},
          {"to_nic", textOrNull(link.how.toNic)},
          {"channels", link.channels}};
}

}  // namespace

std::string toJson(const Explanation& explanation) {
  const ModelledJob& job = explanation.job;
  Json json = {{"version", 1},
               {"collective", explanation.operation.collective->name},
               {"size", explanation.operation.bytes()},
               {"source", job.source},
               {"backend", job.gpus > 0 ? "cuda" : "host"},
               {"ranks", job.ranks()},
               {"nodes", job.nodes()},
               {"gpus_per_node", job.gpus},
               {"processes_per_node", job.processes},
               {"channels", explanation.channels},
               {"settings", explanation.settings},
               {"notes", explanation.notes},
               {"modelled", true},
               {"chosen", jsonOf(explanation.candidates[0], explanation.operation)}};
  for (const JudgedPlan& candidate : explanation.candidates)
    json["candidates"].push_back(jsonOf(candidate, explanation.operation));
  for (const Winner& winner : explanation.winners) {
    json["winners"].push_back({{"from_size", winner.fromBytes},
                               {"algorithm", winner.algorithm->row.family},
                               {"form", winner.algorithm->row.name},
                               {"protocol", nameOf(winner.protocol)}});
  }
  json["links_complete"] = explanation.links.complete;
  json["links"] = Json::array();
  for (const ExplainedLink& link : explanation.links.list) json["links"].push_back(jsonOf(link));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tutti::cli
