#include "tutti/show/show.h"

#include <fmt/format.h>

#include <cctype>

#include "algo/analysis.h"
#include "algo/registry.h"
#include "algo/schedule_json.h"
#include "base/files.h"
#include "common/wording.h"
#include "plan/routing.h"
#include "plan/slicing.h"
#include "sim/modelled_job.h"
#include "view/slots.h"
#include "view/views.h"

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

const Algorithm& chooseAlgorithm(const ShowOptions& options, Collective collective, int ranks) {
  const std::string asked = plain(options.algorithm);
  std::vector<std::string> serving;
  const Algorithm* ofFamily = nullptr;
  for (const Algorithm& algorithm : algorithms()) {
    if (!algorithm.serves(collective, ranks)) continue;
    serving.push_back(plain(algorithm.name));
    if (asked.empty() || asked == serving.back()) return algorithm;
    // A family's name means its last form.
    if (asked == plain(algorithm.family)) ofFamily = &algorithm;
  }
  if (ofFamily != nullptr) return *ofFamily;
  fail(Exit::usage, "with --ranks {}, {} has no algorithm '{}'. It has: {}.", ranks, info(collective).name,
       options.algorithm, fmt::join(serving, ", "));
}

int nodesFor(const ShowOptions& options, int ranks, int usual) {
  if (options.nodes > ranks)
    fail(Exit::usage, "--nodes {} is more than the {} ranks.", options.nodes.value_or(0), ranks);
  return options.nodes.value_or(usual);
}

// A machine has the rings and trees that its search finds.
ChannelGraphs layOut(const ShowOptions& options) {
  if (options.machine.empty()) {
    const int ranks = options.ranks.value_or(4);
    const Algorithm* const named = algorithmNamed(plain(options.algorithm));
    return ChannelGraphs(
        evenNodes(ranks, nodesFor(options, ranks, named != nullptr && named->graph == Graph::rails ? 2 : ranks)));
  }
  const Settings settings = Settings::fromEnvironment();
  const ModelledJob job =
      modelJob({{.machine = options.machine}, options.nodes.value_or(0), options.ranks.value_or(0)}, {}, settings);
  if (job.ranks() > kMostRanksShown)
    fail(Exit::usage, "that makes {} ranks, and the most that can be shown is {}.", job.ranks(), kMostRanksShown);
  return Routing(job.topology, settings).graphs();
}

JobSchedule builtIn(const ShowOptions& options, const ChannelGraphs& graphs, size_t bytes) {
  const Collective collective = chooseCollective(options.collective);
  const int ranks = graphs.ranks();
  const Algorithm& algorithm = chooseAlgorithm(options, collective, ranks);
  if (const std::string why = algorithm.whyNot(graphs, collective); !why.empty())
    fail(Exit::usage, "{} is declined: {}.", algorithm.name, why);
  if (options.root >= ranks) fail(Exit::usage, "--root is {}, but the ranks are 0 to {}.", options.root, ranks - 1);
  if (options.root != 0 && !info(collective).rooted) fail(Exit::usage, "{} has no root.", info(collective).name);
  // As on one channel between nodes, under Simple.
  const int aggregation = chooseAggregation(bytes / ranks, {kLongFifoBytes / kSlots}, Protocol::simple, ranks);
  JobSchedule schedule = jobScheduleOf(algorithm, graphs, collective, options.root, aggregation);
  if (options.channel) schedule.variants = {schedule.variants[*options.channel % schedule.variants.size()]};
  if (std::string_view(algorithm.family) != algorithm.name)
    schedule.name = fmt::format("{}, {}", algorithm.family, algorithm.name);
  return schedule;
}

JobSchedule load(const std::string& file) { return parseSchedule(readFile(file, kMaxScheduleFileBytes), file); }

Exit showSchedule(const ShowOptions& options) {
  if (options.collective.empty() && options.file.empty())
    fail(Exit::usage, "show needs a collective, such as all_reduce, or --file. Run with --help for the usage.");
  const size_t bytes = parseSize(options.size, "--size");
  const std::optional graphs = options.file.empty() ? std::optional(layOut(options)) : std::nullopt;
  const JobSchedule schedule = graphs ? builtIn(options, *graphs, bytes) : load(options.file);
  const Timeline timeline(schedule, graphs ? graphs->treeNodes() : nodesFor(options, schedule.size(), 1));
  if (!options.htmlOutput.empty()) replaceFile(options.htmlOutput, toHtml(timeline, bytes));
  if (!options.svgOutput.empty()) replaceFile(options.svgOutput, toSvg(timeline));
  fmt::print("{}", options.json ? toJson(schedule) : toText(timeline, bytes));
  if (timeline.verification.outcome == Verification::Outcome::wrong)
    fail(Exit::wrongResult, "this schedule is wrong. {}", timeline.verification.reason);
  return Exit::success;
}

}  // namespace

std::string algorithmWords() {
  std::vector<std::string> words;
  words.reserve(algorithms().size());
  for (const Algorithm& algorithm : algorithms()) words.emplace_back(algorithm.name);
  return fmt::to_string(fmt::join(words, ", "));
}

Exit show(const ShowOptions& options) {
  if (!options.slots && !options.fifo && !options.trees) return showSchedule(options);
  if (!options.svgOutput.empty())
    replaceFile(options.svgOutput, options.slots  ? slotsAsSvg()
                                   : options.fifo ? fifoAsSvg()
                                                  : treesAsSvg(layOut(options)));
  if (options.slots) fmt::print("{}", slotsAsText());
  return Exit::success;
}

Exit verify(const std::string& file) {
  const JobSchedule schedule = load(file);
  const Verification found = tutti::verify(schedule);
  if (found.outcome == Verification::Outcome::wrong) fail(Exit::wrongResult, "{} is wrong. {}", file, found.reason);
  if (found.outcome == Verification::Outcome::beyondLimits)
    fail(Exit::unsupported, "{} is right, but cannot run from a file. {}", file, found.reason);
  fmt::print(
      "{}: \"{}\" is a correct {}.\n"
      "Each output chunk gets each of its contributions once, {}.\n"
      "It cannot deadlock or race, and it fits the GPU and host executors. TUTTI_SCHEDULE_FILE runs it.\n",
      file, schedule.name, schedule.purpose(),
      info(schedule.collective).hasInPlaceForm() ? "out of place and in place" : "out of place");
  if (loweringOf(schedule) == Lowering::allPairs)
    fmt::print("It has the all-pairs shape, so it gets those kernels, and zero copy where Direct would.\n");
  if (!found.ranksAgreeOnBits)
    fmt::print("The ranks add in different orders, so the last bits of a float sum may differ between them.\n");
  return Exit::success;
}

}  // namespace tutti::cli
