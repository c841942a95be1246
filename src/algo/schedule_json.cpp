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
constexpr int kVersion = 2;
constexpr size_t kMaxNameBytes = 80;
constexpr size_t kMaxDepth = 12;

[[noreturn]] void refuse(const std::string& place, std::string_view cause) {
  throw Error(ncclInvalidUsage, fmt::format("{} {}.", place.empty() ? "the top level" : place, cause));
}

// Short, and safe on a terminal.
std::string quote(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = value.dump(-1, ' ', true);
  return text.size() <= 40 ? text : text.substr(0, 37) + "...";
}

// The parser's callback. It refuses what the parser would let through: a repeated key, which loses its first value, and
// nesting deep enough to overflow the stack later.
class NestingCheck {
 public:
  bool operator()(int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    using Event = Json::parse_event_t;
    if (event == Event::object_start || event == Event::array_start) {
      levels_.emplace_back();
      if (levels_.size() > kMaxDepth) refuse(place(), "is nested more deeply than anything in a schedule");
    } else if (event == Event::key) {
      if (!levels_.back().keys.insert(parsed).second)
        refuse(place(), fmt::format("has the key {} twice", quote(parsed)));
      levels_.back().key = parsed;
    } else {
      if (event != Event::value) levels_.pop_back();
      // After each object, the parser searches the list around it, so a long list would take quadratic time.
      if (!levels_.empty() && ++levels_.back().values > 2 * kMaxLaneSteps)
        refuse(place(), fmt::format("has over {} entries, which no list in a schedule may", 2 * kMaxLaneSteps));
    }
    return true;
  }

 private:
  struct Level {
    std::set<std::string> keys;
    std::string key;
    int values = 0;
  };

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

Json parseJson(std::string_view text) {
  constexpr bool kAllowComments = true;
  if (text.size() > kMaxScheduleFileBytes) refuse("the text", fmt::format("is over {} bytes", kMaxScheduleFileBytes));
  try {
    return Json::parse(text, NestingCheck(), true, kAllowComments);
  } catch (const Json::exception& error) {
    // The parser echoes the user's bytes, which may be of any length and in any encoding.
    std::string cause(asClause(error.what()));
    std::ranges::replace_if(
        cause, [](char byte) { return byte < ' ' || byte > '~'; }, '?');
    throw Error(ncclInvalidUsage, fmt::format("not JSON: {:.240}.", cause));
  }
}

// A value, and the path to it that a complaint gives.
struct Value {
  const Json& json;
  std::string place;

  [[noreturn]] void expected(std::string_view what) const {
    refuse(place, fmt::format("is {}, but must be {}", quote(json), what));
  }

  void requireKeysAmong(const std::vector<std::string_view>& known) const {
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

  bool isIntegerIn(int least, int most) const {
    return json.is_number_integer() && json.get<double>() >= least && json.get<double>() <= most;
  }
  int integer(int least, int most) const {
    if (!isIntegerIn(least, most))
      expected(least == most ? std::to_string(least) : fmt::format("a whole number from {} to {}", least, most));
    return json;
  }

  int integerOr(const char* key, int otherwise, int least, int most) const {
    return json.contains(key) ? (*this)[key].integer(least, most) : otherwise;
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

constexpr std::array kBufferNames = {"input", "output", "scratch"};
constexpr std::array kSumWidthNames = {"element", "fp32"};

// Reads the "ranks" of each variant. Version 1 is the part of version 2 that has no ranges, scratch or hand-overs.
class RanksReader {
 public:
  RanksReader(int version, int ranks, const ScheduleForm& form)
      : hasRanges_(version >= 2), ranks_(ranks), form_(form) {}

  RankSchedules read(const Value& list) {
    RankSchedules schedules;
    for (const Value& entry : list.list(ranks_, ranks_)) {
      const auto rank = static_cast<int>(schedules.size());
      entry.requireKeysAmong({"rank", "lanes"});
      entry["rank"].integer(rank, rank);
      Schedule& schedule = schedules.emplace_back();
      for (const Value& steps : entry["lanes"].list(1, kMaxScheduleLanes)) {
        Lane& lane = schedule.lanes.emplace_back();
        for (const Value& step : steps.list(0, kMaxLaneSteps)) lane.steps.push_back(readStep(step));
      }
    }
    return schedules;
  }

 private:
  Step readStep(const Value& value) {
    value.requireKeysAmong({"chunk", "from", "to", "complete"});
    Step step{readRange(value["chunk"], form_.chunks)};
    for (const Value& entry : value["from"].list(1, ranks_ + kMaxScheduleLanes)) step.from(readPlace(entry, false));
    for (const Value& entry : value["to"].list(1, ranks_ + kMaxScheduleLanes)) step.to(readPlace(entry, true));
    if (value.json.contains("complete")) {
      if (!value["complete"].json.is_boolean()) value["complete"].expected("true or false");
      step.completesReduction = value["complete"].json;
    }
    if (step.chunks.count > 1) accesses_ += step.chunks.count * (step.sources.size() + step.destinations.size());
    if (accesses_ > kMaxRangeAccesses)
      refuse(value.place, fmt::format("brings the ranges to over {} reads and writes of chunks", kMaxRangeAccesses));
    return step;
  }

  ChunkRange readRange(const Value& value, int chunks) const {
    if (!hasRanges_ || !value.json.is_object()) return {value.integer(0, chunks - 1)};
    value.requireKeysAmong({"first", "count", "stride", "run"});
    const int run = value.integerOr("run", 1, 1, kMaxScheduleChunks);
    return {.first = value["first"].integer(0, chunks - 1),
            .count = value["count"].integer(1, kMaxScheduleChunks),
            .stride = value.integerOr("stride", run, -kMaxScheduleChunks, kMaxScheduleChunks),
            .run = run};
  }

  Place readPlace(const Value& value, bool isDestination) const {
    if (value.isIntegerIn(0, ranks_ - 1)) return peer(value.json);
    const bool hasOneKey = hasRanges_ && value.json.is_object() && value.json.size() == 1;
    if (hasOneKey && value.json.contains("lane")) return otherLane(value["lane"].integer(0, kMaxScheduleLanes - 1));
    std::vector<std::string> valid;
    for (const Place& buffer : {input, output, scratch}) {
      const char* name = kBufferNames[static_cast<int>(buffer.kind)];
      const bool isNamed = value.json == name || (hasOneKey && value.json.contains(name));
      if ((buffer == input && isDestination) || (buffer == scratch && !hasRanges_)) continue;
      const int chunks = buffer == scratch ? form_.scratchChunks : form_.chunks;
      if (isNamed && chunks == 0) refuse(value.place, "is scratch, but the top level gives no \"scratch\" chunks");
      if (isNamed) return hasOneKey ? buffer.at(readRange(value[name], chunks)) : buffer;
      valid.push_back(quote(name));
    }
    if (hasRanges_) valid.insert(valid.end(), {R"({"output": CHUNK} or the like)", R"({"lane": NUMBER})"});
    value.expected(fmt::format("{} or a rank from 0 to {}", fmt::join(valid, ", "), ranks_ - 1));
  }

  bool hasRanges_;
  int ranks_;
  ScheduleForm form_;
  size_t accesses_ = 0;
};

SumWidth readSumWidth(const Value& top) {
  if (!top.json.contains("sums")) return SumWidth::element;
  for (const SumWidth width : {SumWidth::element, SumWidth::fp32}) {
    if (top["sums"].json == kSumWidthNames[static_cast<int>(width)]) return width;
  }
  top["sums"].expected(R"("element" or "fp32")");
}

std::vector<RankSchedules> readVariants(const Value& top, int version, Collective collective) {
  const auto ranks = static_cast<int>(top["ranks"].list(1, kMaxScheduleRanks).size());
  ScheduleForm form{.chunks = info(collective).chunksAreBlocks() ? top["chunks"].integer(ranks, ranks)
                                                                 : top["chunks"].integer(1, kMaxScheduleChunks),
                    .scratchChunks = top.integerOr("scratch", 0, 0, kMaxScheduleChunks),
                    .sums = readSumWidth(top)};
  RanksReader reader(version, ranks, form);
  std::vector<RankSchedules> variants = {reader.read(top["ranks"])};
  if (top.json.contains("more_channels")) {
    for (const Value& more : top["more_channels"].list(0, kMaxScheduleVariants - 1))
      variants.push_back(reader.read(more));
  }
  size_t lanes = 0;
  for (const RankSchedules& schedules : variants) {
    form.widestMessage = std::max(form.widestMessage, widestMessageOf(schedules));
    for (const Schedule& schedule : schedules) lanes = std::max(lanes, schedule.lanes.size());
  }
  for (RankSchedules& schedules : variants) {
    for (Schedule& schedule : schedules) {
      schedule.form = form;
      schedule.lanes.resize(lanes);
    }
  }
  return variants;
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
  if (!top["version"].isIntegerIn(1, kVersion))
    top["version"].expected(fmt::format("from 1 to {}, which are the versions that this Tutti reads", kVersion));
  const int version = top["version"].json;
  std::vector<std::string_view> keys = {"format", "version", "name", "collective", "root", "chunks", "ranks"};
  if (version >= 2) keys.insert(keys.end(), {"scratch", "sums", "more_channels"});
  top.requireKeysAmong(keys);
  const Collective collective = readCollective(top["collective"]);
  JobSchedule schedule{readName(top["name"]), collective, 0, readVariants(top, version, collective)};
  if (info(collective).rooted) {
    schedule.root = top["root"].integer(0, schedule.size() - 1);
  } else if (top.json.contains("root")) {
    refuse("root", fmt::format("is given, but {} has none", info(collective).name));
  }
  return schedule;
}

std::string toJson(const ChunkRange& range) {
  if (range.count == 1) return std::to_string(range.first);
  std::string text = fmt::format(R"({{"first": {}, "count": {})", range.first, range.count);
  if (range.stride != range.run) text += fmt::format(R"(, "stride": {})", range.stride);
  if (range.run != 1) text += fmt::format(R"(, "run": {})", range.run);
  return text + "}";
}

std::string toJson(const Place& place) {
  if (place.isPeer()) return std::to_string(place.index);
  if (place.isFifo()) return fmt::format(R"({{"lane": {}}})", place.index);
  const char* name = kBufferNames[static_cast<int>(place.kind)];
  return place.range ? fmt::format(R"({{"{}": {}}})", name, toJson(*place.range)) : fmt::format(R"("{}")", name);
}

std::string toJson(const std::vector<Place>& places) {
  std::string text;
  for (const Place& place : places) text += (text.empty() ? "" : ", ") + toJson(place);
  return text;
}

std::string toJson(const Lane& lane) {
  std::string text;
  for (const Step& step : lane.steps) {
    text += fmt::format(R"({}      {{"chunk": {}, "from": [{}], "to": [{}]{}}})", text.empty() ? "\n" : ",\n",
                        toJson(step.chunks), toJson(step.sources), toJson(step.destinations),
                        step.completesReduction ? ", \"complete\": true" : "");
  }
  return text.empty() ? "[]" : fmt::format("[{}\n    ]", text);
}

std::string toJson(const RankSchedules& schedules) {
  std::string text = "[";
  for (size_t rank = 0; rank < schedules.size(); ++rank) {
    std::vector<std::string> lanes;
    for (const Lane& lane : schedules[rank].lanes) lanes.push_back(toJson(lane));
    text +=
        fmt::format("{}\n    {{\"rank\": {}, \"lanes\": [{}]}}", rank == 0 ? "" : ",", rank, fmt::join(lanes, ", "));
  }
  return text + "\n  ]";
}

}  // namespace

JobSchedule parseSchedule(std::string_view text, std::string_view origin) {
  try {
    return readSchedule({parseJson(text), ""});
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}: {}", origin, error.what()));
  }
}

std::string toJson(const JobSchedule& schedule) {
  const ScheduleForm& form = schedule.form();
  std::vector<std::string> members;
  const auto add = [&](const char* key, const auto& value) {
    members.push_back(fmt::format("  \"{}\": {}", key, value));
  };
  add("format", quote(kFormat));
  add("version", kVersion);
  add("name", Json(schedule.name).dump());
  add("collective", quote(info(schedule.collective).name));
  if (info(schedule.collective).rooted) add("root", schedule.root);
  add("chunks", form.chunks);
  if (form.scratchChunks > 0) add("scratch", form.scratchChunks);
  if (form.sums != SumWidth::element) add("sums", quote(kSumWidthNames[static_cast<int>(form.sums)]));
  add("ranks", toJson(schedule.variants[0]));
  std::vector<std::string> more;
  for (size_t index = 1; index < schedule.variants.size(); ++index) more.push_back(toJson(schedule.variants[index]));
  if (!more.empty()) add("more_channels", fmt::format("[{}]", fmt::join(more, ", ")));
  return fmt::format("{{\n{}\n}}\n", fmt::join(members, ",\n"));
}

}  // namespace tutti
