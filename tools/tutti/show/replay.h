// A schedule laid out in time, from the verifier's run of it, and the ways to present that.
//
// A message takes one *round*, and a step takes no time: it runs as soon as its lane has reached it, its sources have
// arrived and its destinations have room. So the number of rounds is the longest chain of messages.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algo/schedule_json.h"
#include "algo/symbolic_run.h"

namespace tutti::cli {

// What a chunk of memory or a message holds.
struct Holding {
  std::vector<int> ranks;  // Whose inputs are in it, in ascending order.
  int chunk;               // Of the whole message.

  auto operator<=>(const Holding&) const = default;
};

struct Message {
  int round;  // From 1.
  int sender;
  int receiver;
  Holding holding;
  const Step* receipt = nullptr;  // Null if it is never read.

  bool isAdded() const { return receipt != nullptr && receipt->sources.size() > 1; }
};

struct Write {
  int round;  // At whose end it happens. Zero is before the first.
  int rank;
  int cell;  // Of the output.
  Holding holding;
};

struct Replay {
  // The schedule must outlive it. If that has a flaw, the replay goes as far as the verifier did.
  explicit Replay(const JobSchedule& job);

  // Chunks in a rank's buffer, and what one of its input's holds.
  int cells(const BufferShape& buffer, int rank) const;
  Holding inputAt(int rank, int cell) const;
  std::string title() const { return schedule.name + ": " + schedule.purpose(); }

  const JobSchedule& schedule;
  std::vector<Message> messages;  // By round, and then by sender and receiver.
  std::vector<Write> writes;      // By round.
  int rounds = 0;
  std::optional<std::string> flaw;
};

// "rank 2", or "ranks 0-2, 5".
std::string nameRanks(const Holding& holding);
// What the receiver does with it: "adds, keeps, passes on".
std::string nameFate(const Message& message);
// Steps, messages and bytes, for a call whose larger buffer has `bytes`.
std::string totalsOf(const Replay& replay, size_t bytes);

std::string toText(const Replay& replay, size_t bytes);
std::string toHtml(const Replay& replay, size_t bytes);
std::string toSvg(const Replay& replay);

}  // namespace tutti::cli
