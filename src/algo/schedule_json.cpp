#include "algo/schedule_json.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace tutti {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "tutti-schedule";
constexpr int kVersion = 1;
constexpr size_t kMaxNameBytes = 80;
constexpr size_t kMaxDepth = 8;

[[noreturn]] void refuse(const std::string& place, std::string_view cause) {
  throw Error(ncclInvalidUsage, fmt::format("{} {}.", place.empty() ? "the top level" : place, cause));
}

// Short, and safe on a terminal.
std::string quote(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = value.dump(-1, ' ', true);
  return text.size() <= 40 ? text : text.substr(0, 37) + "...";
}

// A first pass, for what the parser would let through: a repeated key, which loses its first value, and deep nesting.
class SyntaxCheck final : public Json::json_sax_t {
 public:
  bool null() override { return countValue(); }
  bool boolean(bool /*value*/) override { return countValue(); }
  bool number_integer(int64_t /*value*/) override { return countValue(); }
  bool number_unsigned(uint64_t /*value*/) override { return countValue(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return countValue(); }
  bool string(std::string& /*value*/) override { return countValue(); }
  bool binary(binary_t& /*value*/) override { return countValue(); }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (!levels_.back().keys.insert(name).second) refuse(place(), fmt::format("has the key {} twice", quote(name)));
    levels_.back().key = name;
    return true;
  }

  bool parse_error(size_t /*offset*/, const std::string& token, const Json::exception& error) override {
    std::string cause = error.what();
    // The token is the user's bytes, of any length and in any encoding.
    const std::string echo = fmt::format("'{}'", token);
    if (const size_t at = cause.find(echo); at != std::string::npos && !std::ranges::all_of(token, isPlain))
      cause.replace(at, echo.size(), "bytes that are not ASCII");
    throw Error(ncclInvalidUsage, fmt::format("not JSON: {:.240}.", asClause(cause)));
  }

 private:
  struct Level {
    std::set<std::string> keys;
    std::string key;
    size_t values = 0;
  };

  static bool isPlain(char byte) { return byte >= ' ' && byte <= '~'; }

  bool countValue() {
    if (!levels_.empty()) ++levels_.back().values;
    return true;
  }
  bool enter() {
    levels_.emplace_back();
    if (levels_.size() > kMaxDepth) refuse(place(), "is nested more deeply than anything in a schedule");
    return true;
  }
  bool leave() {
    levels_.pop_back();
    return countValue();
  }

  std::string place() const {
    std::string path;
    for (size_t depth = 0; depth + 1 < levels_.size(); ++depth) {
      const Level& level = levels_[depth];
      const std::string key = quote(level.key);
      path += level.keys.empty() ? fmt::format("[{}]", level.values)
                                 : fmt::format("{}{}", depth == 0 ? "" : ".", key.substr(1, key.size() - 2));
    }
    return path;
  }

  std::vector<Level> levels_;
};

// A value, and the path to it that a complaint gives.
struct Value {
  const Json& json;
  std::string place;

  [[noreturn]] void expected(std::string_view what) const {
    refuse(place, fmt::format("is {}, but must be {}", quote(json), what));
  }

  void requireKeysAmong(std::initializer_list<std::string_view> known) const {
    if (!json.is_object()) expected("an object");
    for (const auto& member : json.items()) {
      if (std::ranges::count(known, member.key()) != 0) continue;
      refuse(place,
             fmt::format("has the unknown key {}. Valid there: {}", quote(member.key()), fmt::join(known, ", ")));
    }
  }

  Value operator[](const char* key) const {
    if (!json.is_object()) expected("an object");
    if (!json.contains(key)) refuse(place, fmt::format("lacks \"{}\"", key));
    return {json[key], place.empty() ? key : place + "." + key};
  }

  bool isIntegerIn(int least, int most) const { return json.is_number_unsigned() && json >= least && json <= most; }
  int integer(int least, int most) const {
    if (!isIntegerIn(least, most))
      expected(least == most ? std::to_string(least) : fmt::format("a whole number from {} to {}", least, most));
    return json;
  }

  std::vector<Value> list(size_t least, size_t most) const {
    if (!json.is_array()) expected("a list");
    if (json.size() < least || json.size() > most) {
      refuse(place, fmt::format("has {} entries, but must have {}", json.size(),
                                least == most ? std::to_string(least) : fmt::format("{} to {}", least, most)));
    }
    std::vector<Value> entries;
    for (const Json& entry : json) entries.push_back({entry, fmt::format("{}[{}]", place, entries.size())});
    return entries;
  }
};

std::vector<Place> readPlaces(const Value& list, int ranks, bool mayBeInput) {
  std::vector<Place> places;
  for (const Value& entry : list.list(1, ranks + 2)) {
    if (entry.isIntegerIn(0, ranks - 1)) {
      places.push_back(peer(entry.json));
    } else if (entry.json == "output" || (mayBeInput && entry.json == "input")) {
      places.push_back(entry.json == "input" ? input : output);
    } else {
      entry.expected(fmt::format("{}\"output\" or a rank from 0 to {}", mayBeInput ? "\"input\", " : "", ranks - 1));
    }
  }
  return places;
}

Step readStep(const Value& value, int ranks, int chunks) {
  value.requireKeysAmong({"chunk", "from", "to", "complete"});
  Step step{value["chunk"].integer(0, chunks - 1), readPlaces(value["from"], ranks, true),
            readPlaces(value["to"], ranks, false)};
  if (value.json.contains("complete")) {
    if (!value["complete"].json.is_boolean()) value["complete"].expected("true or false");
    step.completesReduction = value["complete"].json;
  }
  return step;
}

std::vector<Schedule> readRanks(const Value& top, Collective collective) {
  const std::vector<Value> entries = top["ranks"].list(1, kMaxScheduleRanks);
  const auto ranks = static_cast<int>(entries.size());
  const int chunks = info(collective).chunksAreBlocks() ? top["chunks"].integer(ranks, ranks)
                                                        : top["chunks"].integer(1, kMaxScheduleChunks);
  std::vector<Schedule> schedules(ranks, {chunks});
  size_t lanes = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    entries[rank].requireKeysAmong({"rank", "lanes"});
    entries[rank]["rank"].integer(rank, rank);
    for (const Value& steps : entries[rank]["lanes"].list(1, kMaxScheduleLanes)) {
      Lane& lane = schedules[rank].lanes.emplace_back();
      for (const Value& step : steps.list(0, kMaxLaneSteps)) lane.steps.push_back(readStep(step, ranks, chunks));
    }
    lanes = std::max(lanes, schedules[rank].lanes.size());
  }
  for (Schedule& schedule : schedules) schedule.lanes.resize(lanes);
  return schedules;
}

Collective readCollective(const Value& value) {
  std::vector<const char*> names;
  for (const CollectiveInfo& about : kCollectives) {
    if (about.input.holders != Holders::none && about.output.holders != Holders::none) names.push_back(about.name);
  }
  const auto found = value.json.is_string() ? collectiveNamed(value.json.get<std::string>()) : std::nullopt;
  if (!found || std::ranges::count(names, info(*found).name) == 0)
    value.expected(fmt::format("one of {}", fmt::join(names, ", ")));
  return *found;
}

std::string readName(const Value& value) {
  std::string name = value.json.is_string() ? value.json.get<std::string>() : "";
  if (name.empty() || name.size() > kMaxNameBytes ||
      std::ranges::any_of(name, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; })) {
    value.expected(fmt::format("text of 1 to {} bytes, without control characters", kMaxNameBytes));
  }
  return name;
}

JobSchedule readSchedule(const Value& top) {
  if (top["format"].json != kFormat) top["format"].expected(quote(kFormat));
  if (!top["version"].isIntegerIn(kVersion, kVersion))
    top["version"].expected(fmt::format("{}, which is the version that this Tutti reads", kVersion));
  top.requireKeysAmong({"format", "version", "name", "collective", "root", "chunks", "ranks"});
  const Collective collective = readCollective(top["collective"]);
  JobSchedule schedule{readName(top["name"]), collective, 0, readRanks(top, collective)};
  if (info(collective).rooted) {
    schedule.root = top["root"].integer(0, schedule.size() - 1);
  } else if (top.json.contains("root")) {
    refuse("root", fmt::format("is given, but {} has none", info(collective).name));
  }
  return schedule;
}

std::string toJson(const std::vector<Place>& places) {
  std::string text;
  for (const Place& place : places) {
    if (!text.empty()) text += ", ";
    text += place.isPeer() ? std::to_string(place.rank) : place == input ? "\"input\"" : "\"output\"";
  }
  return text;
}

std::string toJson(const Lane& lane) {
  std::string text;
  for (const Step& step : lane.steps) {
    text += fmt::format(R"({}      {{"chunk": {}, "from": [{}], "to": [{}]{}}})", text.empty() ? "\n" : ",\n",
                        step.chunk, toJson(step.sources), toJson(step.destinations),
                        step.completesReduction ? ", \"complete\": true" : "");
  }
  return text.empty() ? "[]" : fmt::format("[{}\n    ]", text);
}

}  // namespace

std::string JobSchedule::purpose() const {
  return fmt::format("{} on {}{}", info(collective).name, counted(size(), "rank"),
                     info(collective).rooted ? fmt::format(" with root {}", root) : "");
}

JobSchedule parseSchedule(std::string_view text, std::string_view origin) {
  constexpr bool kAllowComments = true;
  try {
    if (text.size() > kMaxScheduleFileBytes) refuse("the text", fmt::format("is over {} bytes", kMaxScheduleFileBytes));
    SyntaxCheck check;
    Json::sax_parse(text, &check, Json::input_format_t::json, true, kAllowComments);
    return readSchedule({Json::parse(text, nullptr, true, kAllowComments), ""});
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}: {}", origin, error.what()));
  }
}

std::string toJson(const JobSchedule& schedule) {
  std::string text =
      fmt::format("{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"name\": {},\n  \"collective\": \"{}\",\n",
                  kFormat, kVersion, Json(schedule.name).dump(), info(schedule.collective).name);
  if (info(schedule.collective).rooted) text += fmt::format("  \"root\": {},\n", schedule.root);
  text += fmt::format("  \"chunks\": {},\n  \"ranks\": [", schedule.chunks());
  for (int rank = 0; rank < schedule.size(); ++rank) {
    std::vector<std::string> lanes;
    for (const Lane& lane : schedule.ranks[rank].lanes) lanes.push_back(toJson(lane));
    text +=
        fmt::format("{}\n    {{\"rank\": {}, \"lanes\": [{}]}}", rank == 0 ? "" : ",", rank, fmt::join(lanes, ", "));
  }
  return text + "\n  ]\n}\n";
}

}  // namespace tutti
