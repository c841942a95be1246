#include "tutti/show/show.h"

#include <fmt/format.h>

#include <cctype>

#include "algo/registry.h"
#include "algo/verifier.h"
#include "base/error.h"
#include "base/files.h"
#include "common/wording.h"
#include "exec/obstacles.h"
#include "tutti/show/replay.h"
#include "tutti/show/slots.h"

namespace tutti::cli {
namespace {

using perf::Exit;
using perf::fail;

static_assert(kMostRanksShown <= kMaxScheduleRanks, "What is shown can be read again.");

// So that all_reduce, all-reduce and AllReduce are one word.
std::string plain(std::string_view word) {
  std::string letters;
  for (const unsigned char letter : word) {
    if (letter != '_' && letter != '-' && letter != ' ') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

Collective chooseCollective(const std::string& word) {
  const std::optional<Collective> found = collectiveNamed(plain(word));
  if (found && found != Collective::send && found != Collective::recv) return *found;
  fail(Exit::usage, "'{}' is not a collective. Choose among {}, or give a schedule with --file.", word,
       kCollectiveWords);
}

Algorithm chooseAlgorithm(const ShowOptions& options, Collective collective) {
  std::vector<std::string> serving;
  // Direct alone means the form that serves every collective.
  const std::string asked = plain(options.algorithm) == "direct" ? "twoshot" : plain(options.algorithm);
  for (const Algorithm algorithm : kAlgorithms) {
    if (!serves(algorithm, collective, options.ranks)) continue;
    serving.push_back(plain(wordOf(algorithm)));
    if (asked.empty() || asked == serving.back()) return algorithm;
  }
  fail(Exit::usage, "with --ranks {}, {} has no algorithm '{}'. It has: {}.", options.ranks, info(collective).name,
       options.algorithm, fmt::join(serving, ", "));
}

JobSchedule builtIn(const ShowOptions& options) {
  const Collective collective = chooseCollective(options.collective);
  const Algorithm algorithm = chooseAlgorithm(options, collective);
  const int nodes = options.nodes.value_or(options.ranks);
  if (nodes > options.ranks) fail(Exit::usage, "--nodes {} is more than the {} ranks.", nodes, options.ranks);
  if (options.root >= options.ranks)
    fail(Exit::usage, "--root is {}, but the ranks are 0 to {}.", options.root, options.ranks - 1);
  if (options.root != 0 && !info(collective).rooted) fail(Exit::usage, "{} has no root.", info(collective).name);
  const ChannelGraphs layout(evenNodes(options.ranks, nodes));
  const char* shots = algorithm == Algorithm::oneShot ? ", one-shot" : isDirect(algorithm) ? ", two-shot" : "";
  JobSchedule schedule{fmt::format("{}{}", nameOf(algorithm), shots), collective, options.root};
  for (int rank = 0; rank < options.ranks; ++rank)
    schedule.ranks.push_back(layout.schedule(algorithm, collective, options.root, rank, options.channel));
  return schedule;
}

void save(const std::string& file, const std::string& text) {
  try {
    replaceFile(file, text);
  } catch (const Error& error) {
    perf::failWith(Exit::usage, error.what());
  }
}

JobSchedule load(const std::string& file) {
  try {
    return parseSchedule(readFile(file, kMaxScheduleFileBytes), file);
  } catch (const Error& error) {
    perf::failWith(Exit::usage, error.what());
  }
}

}  // namespace

std::string algorithmWords() {
  std::vector<std::string> words;
  words.reserve(kAlgorithms.size());
  for (const Algorithm algorithm : kAlgorithms) words.push_back(plain(wordOf(algorithm)));
  return fmt::to_string(fmt::join(words, ", "));
}

Exit show(const ShowOptions& options) {
  if (options.slots) {
    if (!options.svgOutput.empty()) save(options.svgOutput, slotsAsSvg());
    fmt::print("{}", slotsAsText());
    return Exit::success;
  }
  if (options.collective.empty() && options.file.empty())
    fail(Exit::usage, "show needs a collective, such as all_reduce, or --file. Run with --help for the usage.");
  const size_t bytes = parseSize(options.size, "--size");
  const JobSchedule schedule = options.file.empty() ? builtIn(options) : load(options.file);
  const Replay replay(schedule);
  if (!options.htmlOutput.empty()) save(options.htmlOutput, toHtml(replay, bytes));
  if (!options.svgOutput.empty()) save(options.svgOutput, toSvg(replay));
  fmt::print("{}", options.json ? toJson(schedule) : toText(replay, bytes));
  if (replay.flaw) fail(Exit::wrongResult, "this schedule is wrong. {}", *replay.flaw);
  return Exit::success;
}

Exit verify(const std::string& file) {
  const JobSchedule schedule = load(file);
  if (const auto flaw = findError(schedule.collective, schedule.root, schedule.ranks))
    fail(Exit::wrongResult, "{} is wrong. {}", file, *flaw);
  if (const auto obstacle = findObstacle(schedule))
    fail(Exit::unsupported, "{} is right, but cannot run from a file. {}", file, *obstacle);
  fmt::print(
      "{}: \"{}\" is a correct {}.\n"
      "Each output chunk gets each of its contributions once, {}.\n"
      "It cannot deadlock or race, and it fits the GPU and host executors. TUTTI_SCHEDULE_FILE runs it.\n",
      file, schedule.name, schedule.purpose(),
      schedule.collective == Collective::allToAll ? "out of place" : "out of place and in place");
  return Exit::success;
}

}  // namespace tutti::cli
