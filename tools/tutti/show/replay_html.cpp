// A replay as one page that plays it: replay_page.html, with the data put in.
#include <map>
#include <nlohmann/json.hpp>

#include "tutti/show/replay.h"

namespace tutti::cli {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kPage =
#include "replay_page.inc"
    ;
constexpr std::string_view kDataMark = "\"the replay goes here\"";

// Each distinct holding is written once, and named elsewhere by its place in the list.
struct Holdings {
  std::map<Holding, size_t> places;
  Json list = Json::array();

  size_t placeOf(const Holding& holding) {
    const auto [entry, isNew] = places.try_emplace(holding, places.size());
    if (isNew) list.push_back({{"ranks", holding.ranks}, {"chunk", holding.chunk}, {"of", nameRanks(holding)}});
    return entry->second;
  }
};

Json describe(const Replay& replay, size_t bytes) {
  const CollectiveInfo& about = info(replay.schedule.collective);
  Holdings holdings;
  Json ranks = Json::array();
  for (int rank = 0; rank < replay.schedule.size(); ++rank) {
    std::vector<size_t> inputs(replay.cells(about.input, rank));
    for (int cell = 0; cell < std::ssize(inputs); ++cell) inputs[cell] = holdings.placeOf(replay.inputAt(rank, cell));
    ranks.push_back({{"input", inputs}, {"outputCells", replay.cells(about.output, rank)}});
  }
  Json messages = Json::array();
  for (const Message& one : replay.messages)
    messages.push_back({one.round, one.sender, one.receiver, holdings.placeOf(one.holding), nameFate(one)});
  Json writes = Json::array();
  for (const Write& one : replay.writes)
    writes.push_back({one.round, one.rank, one.cell, holdings.placeOf(one.holding)});
  return {{"title", replay.title()},
          {"totals", totalsOf(replay, bytes)},
          {"flaw", replay.flaw.value_or("")},
          {"rounds", replay.rounds},
          {"holdings", holdings.list},
          {"ranks", ranks},
          {"messages", messages},
          {"writes", writes}};
}

}  // namespace

std::string toHtml(const Replay& replay, size_t bytes) {
  const size_t mark = kPage.find(kDataMark);
  std::string page(kPage.substr(0, mark));
  // With no "<", the schedule's name cannot end the script element.
  for (const char letter : describe(replay, bytes).dump()) page += letter == '<' ? "\\u003c" : std::string(1, letter);
  return page.append(kPage.substr(mark + kDataMark.size()));
}

}  // namespace tutti::cli
