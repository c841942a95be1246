// Reads and writes results in Tutti's JSON format, and reads nccl-tests' JSON.
#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include "common/provenance.h"
#include "tutti/compare/results.h"

namespace tutti::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class Value>
Json orNull(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json jsonOf(const Sample& sample) {
  const Case& what = sample.what;
  Json json = {{"collective", what.collective},
               {"type", what.type},
               {"op", what.op},
               {"root", what.root},
               {"ranks", what.ranks},
               {"graph", what.graph},
               {"in_place", what.inPlace},
               {"unaligned", what.unaligned},
               {"library", sample.library},
               {"settings", sample.settings},
               {"bytes", sample.bytes},
               {"time_us", sample.time()},
               {"repeats_us", sample.times},
               {"operations", sample.operations},
               {"bus_gb_s", sample.busBandwidth},
               {"wrong", orNull(sample.wrong)},
               {"algorithm", sample.algorithm},
               {"protocol", sample.protocol},
               {"blocks", sample.blocks},
               {"channels", sample.channels},
               {"modelled_us", orNull(sample.modelledMicros)}};
  if (!sample.bottleneck.empty()) json["bottleneck"] = sample.bottleneck;
  for (const auto& [kind, load] : sample.loads) json["load"][kind] = load;
  return json;
}

Json jsonOf(const LibraryRecord& library) {
  return {{"name", library.name},
          {"title", library.title},
          {"path", library.path},
          {"init_seconds", orNull(library.initSeconds)},
          {"gpu_bytes_per_rank", orNull(library.gpuBytesPerRank)}};
}

Json jsonOf(const Refusal& refusal) {
  return {{"library", refusal.library}, {"settings", refusal.settings}, {"reason", refusal.reason}};
}

template <class Item>
Json listOf(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(jsonOf(item));
  return list;
}

// Reading uses the unordered type, because it finds a key in logarithmic time, and ordered_json in linear time.
using Parsed = nlohmann::json;

template <class Value>
std::optional<Value> optionalAt(const Parsed& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? std::nullopt : std::optional(found->get<Value>());
}

const Parsed& listAt(const Parsed& object, const char* key) {
  if (!object.at(key).is_array()) throw std::invalid_argument(fmt::format("\"{}\" is not a list", key));
  return object[key];
}

// nccl-tests writes some counts as floating-point numbers.
uint64_t countOf(const Parsed& number) {
  const auto value = number.get<double>();
  if (value < 0 || value > 0x1p62) throw std::invalid_argument(fmt::format("{} is not a count", value));
  return static_cast<uint64_t>(value);
}

int smallNumberOf(const Parsed& number) { return static_cast<int>(std::clamp(number.get<double>(), -1.0, 1e9)); }

std::optional<uint64_t> wrongAt(const Parsed& object, const char* key) {
  return optionalAt<double>(object, key) ? std::optional(countOf(object[key])) : std::nullopt;
}

Sample sampleOf(const Parsed& json) {
  return {.what = {json.at("collective"), json.at("type"), json.at("op"), smallNumberOf(json.at("root")),
                   smallNumberOf(json.at("ranks")), json.at("graph"), json.at("in_place"), json.at("unaligned")},
          .library = json.at("library"),
          .settings = json.at("settings"),
          .bytes = countOf(json.at("bytes")),
          .times = json.at("repeats_us").get<std::vector<double>>(),
          .busBandwidth = json.at("bus_gb_s"),
          .wrong = wrongAt(json, "wrong"),
          .algorithm = json.at("algorithm"),
          .protocol = json.at("protocol"),
          .operations = static_cast<int64_t>(countOf(json.at("operations"))),
          .blocks = json.contains("blocks") ? smallNumberOf(json["blocks"]) : 0,
          .channels = json.contains("channels") ? smallNumberOf(json["channels"]) : 0,
          .modelledMicros = optionalAt<double>(json, "modelled_us")};
}

void readOurs(const Parsed& document, Results& results) {
  if (document.at("version") != kResultsVersion)
    throw std::invalid_argument(fmt::format("this Tutti reads only version {} of the format", kResultsVersion));
  results.finished = document.at("finished");
  results.placement = document.at("placement");
  results.devices = document.at("devices").get<std::vector<std::string>>();
  for (const Parsed& each : listAt(document, "libraries"))
    results.libraries.push_back({each.at("name"), each.at("title"), each.at("path")});
  for (const Parsed& each : listAt(document, "refusals"))
    results.refusals.push_back({each.at("library"), each.at("settings"), each.at("reason")});
  for (const Parsed& each : listAt(document, "samples")) results.samples.push_back(sampleOf(each));
}

// Returns the fields of a case that all rows of an nccl-tests file share, and adds the file's devices to `results`.
Case caseOfNcclTests(const Parsed& config, Results& results) {
  Case what{.collective = config.value("collective", "")};
  if (what.collective.empty() && !results.arguments.empty())
    what.collective = collectiveOfProgram(results.arguments[0]);
  for (const char* key : {"cudagraph", "graph"})
    what.graph |= config.contains(key) && config[key] != 0 && config[key] != false;
  if (config.contains("unalign") && config["unalign"] != 0) what.unaligned = "pointer";
  std::set<std::string> groups;
  if (config.contains("devices")) {
    for (const Parsed& device : listAt(config, "devices")) {
      results.devices.push_back(device.value("name", device.value("device_info", "A GPU")));
      groups.insert(device.value("group", Parsed()).dump());
    }
  }
  what.divide(static_cast<int>(results.devices.size()), groups.size());
  return what;
}

void readNcclTests(const Parsed& document, Results& results) {
  LibraryRecord library = ncclOfVersion(smallNumberOf(document.at("nccl_version")));
  if (document.contains("library"))
    library = libraryTitled(document["library"].at("name"), document["library"].at("path"));
  results.libraries = {library};
  results.finished = document.contains("out_of_bounds");
  Case what = caseOfNcclTests(document.at("config"), results);
  for (const Parsed& row : listAt(document, "results")) {
    what.type = row.at("type");
    what.op = row.at("redop");
    const Parsed& root = row.at("root");
    what.root = smallNumberOf(root.is_string() ? Parsed::parse(root.get<std::string>()) : root);
    for (const bool inPlace : {false, true}) {
      const auto found = row.find(inPlace ? "in_place" : "out_of_place");
      if (found == row.end() || !found->contains("time")) continue;
      what.inPlace = inPlace;
      results.samples.push_back({what,
                                 library.name,
                                 "",
                                 countOf(row.at("size")),
                                 {found->at("time").get<double>()},
                                 found->at("bus_bw"),
                                 wrongAt(*found, "nwrong")});
    }
  }
}

}  // namespace

Results resultsOfJson(const std::string& text) {
  const Parsed document = Parsed::parse(text);
  const bool isOurs = document.contains("format") && document["format"] == kResultsFormat;
  if (!isOurs && !document.contains("nccl_version"))
    throw std::invalid_argument("it is JSON, but neither that of `tutti compare` nor that of nccl-tests");
  using Words = std::vector<std::string>;
  Results results{document.value("start_time", ""), optionalAt<Words>(document, "args").value_or(Words())};
  // nccl-tests records the whole environment, which must not reach a report.
  if (const auto variables = document.find("env"); variables != document.end()) {
    for (const auto& [key, value] : variables->items()) {
      const std::string variable = (variables->is_object() ? key + "=" : "") + value.get<std::string>();
      if (isSafeToRecord(variable)) results.environment.push_back(variable);
    }
  }
  isOurs ? readOurs(document, results) : readNcclTests(document, results);
  return results;
}

std::string resultsAsJson(const Results& results) {
  Json document = {{"format", kResultsFormat},
                   {"version", kResultsVersion},
                   {"finished", results.finished},
                   {"start_time", results.startTime},
                   {"args", results.arguments},
                   {"env", results.environment},
                   {"placement", results.placement},
                   {"devices", results.devices},
                   {"libraries", listOf(results.libraries)},
                   {"refusals", listOf(results.refusals)},
                   {"samples", listOf(results.samples)}};
  if (results.isModelled()) document["modelled"] = true;
  return document.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tutti::cli
