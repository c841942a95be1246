// A timeline as a table, and the phrases that the other views share with it.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/rank_list.h"
#include "base/text.h"
#include "view/views.h"

namespace tutti {
namespace {

// A longer list ends with its length, or a message of many scattered chunks would make the table too wide to read.
constexpr size_t kMostRunsNamed = 8;

std::string nameReceiver(const TimedMessage& message) {
  return message.to.isPeer()
             ? nameFate(message)
             : fmt::format("lane {} to lane {}, which {}", message.sender.lane, message.to.index, nameFate(message));
}

}  // namespace

std::string nameChunks(const TimedMessage& message) {
  std::vector<int> numbers;
  numbers.reserve(message.chunks.size());
  for (const ChunkContent& each : message.chunks) numbers.push_back(each.chunk);
  std::ranges::sort(numbers);
  std::string text = nameNumbers(numbers, kMostRunsNamed);
  for (size_t at = 0; (at = text.find(", ", at)) != std::string::npos;) text.erase(++at, 1);
  return text;
}

std::string nameContributors(std::span<const ChunkContent> chunks) {
  std::set<int> ranks;
  for (const ChunkContent& each : chunks) ranks.insert(each.ranks.begin(), each.ranks.end());
  return nameRanks(std::vector(ranks.begin(), ranks.end()), kMostRunsNamed);
}

std::string nameFate(const TimedMessage& message) {
  if (message.receipt == nullptr) return "never reads it";
  const std::vector<Place>& destinations = message.receipt->destinations;
  const auto writesTo = [&](Place::Kind kind) { return std::ranges::count(destinations, kind, &Place::kind) != 0; };
  std::vector<const char*> verbs;
  if (message.isAdded()) verbs.push_back("adds");
  if (writesTo(Place::Kind::output)) verbs.push_back("keeps");
  if (writesTo(Place::Kind::scratch)) verbs.push_back("keeps in scratch");
  if (writesTo(Place::Kind::lane)) verbs.push_back("hands over");
  if (writesTo(Place::Kind::peer)) verbs.push_back("passes on");
  return fmt::to_string(fmt::join(verbs, ", "));
}

std::string totalsOf(const Timeline& timeline, size_t bytes) {
  const ScheduleForm& form = timeline.schedule.form();
  std::vector<double> sent(timeline.schedule.size());
  double all = 0;
  for (const TimedMessage& message : timeline.messages) {
    sent[message.sender.rank] += static_cast<double>(message.chunks.size());
    all += static_cast<double>(message.chunks.size());
  }
  const double most = std::ranges::max(sent);
  const double chunkBytes = static_cast<double>(bytes) / form.chunks;
  std::string text = fmt::format(
      "{} and {}. A buffer of {} is {} of {}, so all ranks send {}, and the busiest {} ({:.4g} x the buffer).",
      counted(timeline.rounds, "step"), counted(timeline.messages.size(), "message"),
      nameBytes(static_cast<double>(bytes)), counted(form.chunks, "chunk"), nameBytes(chunkBytes),
      nameBytes(all * chunkBytes), nameBytes(most * chunkBytes), most / form.chunks);
  if (form.scratchChunks > 0)
    text += fmt::format(" Each rank has {} of scratch.", counted(form.scratchChunks, "chunk"));
  if (const size_t variants = timeline.schedule.variants.size(); variants > 1)
    text += fmt::format(" This is the first of {} schedules that the channels take in turn.", variants);
  return text;
}

std::string toText(const Timeline& timeline, size_t bytes) {
  std::vector<TimedMessage> rows;
  std::ranges::merge(timeline.messages, timeline.handOvers, std::back_inserter(rows), {}, &TimedMessage::round,
                     &TimedMessage::round);
  constexpr std::string_view kChunkHeading = "chunk";
  constexpr std::string_view kRanksHeading = "holds the input of";
  size_t chunkWidth = kChunkHeading.size();
  size_t ranksWidth = kRanksHeading.size();
  for (const TimedMessage& row : rows) {
    chunkWidth = std::max(chunkWidth, nameChunks(row).size());
    ranksWidth = std::max(ranksWidth, nameContributors(row.chunks).size());
  }
  std::string text = fmt::format("{}\n\nstep  from      to  {:>{}}  {:<{}}  the receiver\n", timeline.title(),
                                 kChunkHeading, chunkWidth, kRanksHeading, ranksWidth);
  for (const TimedMessage& row : rows) {
    if (&row != rows.data() && (&row - 1)->round != row.round) text += '\n';
    text += fmt::format("{:>4}  {:>4}  -> {:>3}  {:>{}}  {:<{}}  {}\n", row.round, row.sender.rank, row.receiver(),
                        nameChunks(row), chunkWidth, nameContributors(row.chunks), ranksWidth, nameReceiver(row));
  }
  return text + "\n" + totalsOf(timeline, bytes) + "\n";
}

}  // namespace tutti
