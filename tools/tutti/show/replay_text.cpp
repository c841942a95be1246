// A replay as a table, and the phrases that the page shares with it.
#include <fmt/format.h>

#include <algorithm>

#include "base/rank_list.h"
#include "base/text.h"
#include "common/wording.h"
#include "tutti/show/replay.h"

namespace tutti::cli {
std::string nameRanks(const Holding& holding) { return tutti::nameRanks(holding.ranks, SIZE_MAX); }

std::string nameFate(const Message& message) {
  if (message.receipt == nullptr) return "never reads it";
  const std::vector<Place>& destinations = message.receipt->destinations;
  std::vector<const char*> verbs;
  if (message.isAdded()) verbs.push_back("adds");
  if (std::ranges::count(destinations, output) != 0) verbs.push_back("keeps");
  if (std::ranges::any_of(destinations, &Place::isPeer)) verbs.push_back("passes on");
  return fmt::to_string(fmt::join(verbs, ", "));
}

std::string totalsOf(const Replay& replay, size_t bytes) {
  std::vector<int> sent(replay.schedule.size());
  for (const Message& message : replay.messages) ++sent[message.sender];
  const double most = std::ranges::max(sent);
  const double chunkBytes = static_cast<double>(bytes) / replay.schedule.chunks();
  return fmt::format(
      "{} and {}. A buffer of {} is {} of {}, so all ranks send {}, and the busiest {} ({:.4g} x the buffer).",
      counted(replay.rounds, "step"), counted(replay.messages.size(), "message"), nameBytes(static_cast<double>(bytes)),
      counted(replay.schedule.chunks(), "chunk"), nameBytes(chunkBytes),
      nameBytes(static_cast<double>(replay.messages.size()) * chunkBytes), nameBytes(most * chunkBytes),
      most / replay.schedule.chunks());
}

std::string toText(const Replay& replay, size_t bytes) {
  constexpr std::string_view kHeading = "holds the input of";
  size_t width = kHeading.size();
  for (const Message& message : replay.messages) width = std::max(width, nameRanks(message.holding).size());
  std::string text =
      fmt::format("{}\n\nstep  from      to  chunk  {:<{}}  the receiver\n", replay.title(), kHeading, width);
  for (int round = 1; const Message& message : replay.messages) {
    if (std::exchange(round, message.round) != message.round) text += '\n';
    text += fmt::format("{:>4}  {:>4}  -> {:>3}  {:>5}  {:<{}}  {}\n", message.round, message.sender, message.receiver,
                        message.holding.chunk, nameRanks(message.holding), width, nameFate(message));
  }
  return text + "\n" + totalsOf(replay, bytes) + "\n";
}

}  // namespace tutti::cli
