// A timeline as one page that plays it: timeline_page.html, with the data put in.
#include <map>
#include <nlohmann/json.hpp>

#include "view/views.h"

namespace tutti {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kPage =
#include "timeline_page.inc"
    ;
constexpr std::string_view kDataMark = "\"the timeline goes here\"";

// Each distinct content of a chunk is written once, and named elsewhere by its place in the list.
struct ContentList {
  std::map<ChunkContent, size_t> places;
  Json list = Json::array();

  size_t placeOf(const ChunkContent& content) {
    const auto [entry, isNew] = places.try_emplace(content, places.size());
    if (isNew)
      list.push_back({{"ranks", content.ranks}, {"chunk", content.chunk}, {"of", nameContributors({&content, 1})}});
    return entry->second;
  }
};

Json describe(const std::vector<TimedMessage>& messages, ContentList& contents) {
  Json list = Json::array();
  for (const TimedMessage& message : messages) {
    std::vector<size_t> chunks;
    chunks.reserve(message.chunks.size());
    for (const ChunkContent& content : message.chunks) chunks.push_back(contents.placeOf(content));
    list.push_back({message.round, message.sender.rank, message.receiver(), chunks, nameChunks(message),
                    nameContributors(message.chunks), nameFate(message)});
  }
  return list;
}

Json describe(const Timeline& timeline, size_t bytes) {
  ContentList contents;
  Json ranks = Json::array();
  for (int rank = 0; rank < timeline.schedule.size(); ++rank) {
    std::vector<size_t> inputs(timeline.chunksIn(Place::Kind::input, rank));
    for (int chunk = 0; chunk < std::ssize(inputs); ++chunk)
      inputs[chunk] = contents.placeOf(timeline.inputAt(rank, chunk));
    ranks.push_back({{"input", inputs},
                     {"output", timeline.chunksIn(Place::Kind::output, rank)},
                     {"scratch", timeline.chunksIn(Place::Kind::scratch, rank)}});
  }
  const Json messages = describe(timeline.messages, contents);
  const Json handOvers = describe(timeline.handOvers, contents);
  Json writes = Json::array();
  for (const TimedWrite& write : timeline.writes) {
    writes.push_back({write.round, write.rank, write.buffer == Place::Kind::output ? "output" : "scratch", write.chunk,
                      contents.placeOf(write.content)});
  }
  const bool isWrong = timeline.verification.outcome == Verification::Outcome::wrong;
  return {{"title", timeline.title()},
          {"totals", totalsOf(timeline, bytes)},
          {"error", isWrong ? timeline.verification.reason : ""},
          {"rounds", timeline.rounds},
          {"contents", contents.list},
          {"ranks", ranks},
          {"nodes", timeline.nodes},
          {"messages", messages},
          {"handOvers", handOvers},
          {"writes", writes}};
}

}  // namespace

std::string toHtml(const Timeline& timeline, size_t bytes) {
  const size_t mark = kPage.find(kDataMark);
  std::string page(kPage.substr(0, mark));
  // With no "<", the schedule's name cannot end the script element.
  for (const char letter : describe(timeline, bytes).dump()) page += letter == '<' ? "\\u003c" : std::string(1, letter);
  return page.append(kPage.substr(mark + kDataMark.size()));
}

}  // namespace tutti
