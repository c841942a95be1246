#include "tutti/doctor/encoding.h"

#include <nlohmann/json.hpp>

#include "common/provenance.h"
#include "tutti/doctor/report.h"

namespace tutti::doctor {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, grade, check, text, remedy)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeFacts, name, node, machine, sysfs, requestedNccl, isCluster, findings, traits,
                                   jobSettings, backend, nccl, gpus, hasDmaBuf, ringBandwidth, isNvlinked, interface,
                                   address, isReachable, hasCommId, rdmaRates, tcpRates, declinesRdma, counters)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeRequest, library, variables, process, processes, ranksPerProcess, rootHost,
                                   rootPort, key, mostBytes, timeoutSeconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, failure, isUnsupported, isCrash, wrong, bandwidth, bytes, algorithm,
                                   protocol, transports, nics, warning)

namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;

Json jsonOf(const Outcome& outcome) {
  const auto orNull = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"failure", orNull(outcome.failure)},
          {"wrong", outcome.wrong},
          {"bus_bandwidth", outcome.bytes > 0 ? Json(outcome.bandwidth) : Json()},
          {"bytes", outcome.bytes},
          {"algorithm", orNull(outcome.algorithm)},
          {"protocol", orNull(outcome.protocol)},
          {"transports", outcome.transports},
          {"nics", outcome.nics}};
}

}  // namespace

// MessagePack, because a variable's value or a log's line need not be UTF-8.
template <class Message>
std::string encode(const Message& message) {
  std::string bytes;
  Json::to_msgpack(Json(message), bytes);
  return bytes;
}

template <class Message>
Message decode(std::string_view bytes) {
  return Json::from_msgpack(bytes).get<Message>();
}

template std::string encode(const NodeFacts&);
template std::string encode(const ProbeRequest&);
template std::string encode(const Outcome&);
template NodeFacts decode(std::string_view);
template ProbeRequest decode(std::string_view);
template Outcome decode(std::string_view);

std::string toJson(const Report& report) {
  Json findings = Json::array();
  for (const Finding& finding : report.findings()) {
    findings.push_back({{"step", finding.step},
                        {"check", finding.check},
                        {"grade", nameOf(finding.grade)},
                        {"nodes", finding.nodes},
                        {"text", finding.text},
                        {"remedy", finding.remedy}});
  }
  Json measurements = Json::array();
  for (const auto& [step, result] : report.results()) {
    measurements.push_back({{"step", step},
                            {"nodes", result.names()},
                            {"tutti", jsonOf(result.tutti)},
                            {"nccl", result.nccl ? jsonOf(*result.nccl) : Json()}});
  }
  const Json document = {{"version", kFormatVersion},
                         {"time", cli::timeNow()},
                         {"result", nameOf(report.grade())},
                         {"findings", findings},
                         {"measurements", measurements}};
  return document.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tutti::doctor
