// What `tutti explain` found, and its two ways of showing that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "perf/operation.h"
#include "plan/planner.h"
#include "tutti/explain/imagined_job.h"

namespace tutti::cli {

struct Verdict {
  enum class Outcome { chosen, lost, notAllowed };

  Plan plan;  // Its times are those of the whole call.
  Outcome outcome;
  std::string reason;
};

// The choice from this size up to the next entry's.
struct Reign {
  size_t fromBytes;
  Algorithm algorithm;
  Protocol protocol;
};

// One direction between two ranks, on the channels that carry it alike.
struct ExplainedLink {
  int from;
  int to;
  std::string transport;  // As the log's "via" lines name it.
  std::string path;       // Between the GPUs, or from the sender's GPU to its NIC. Empty without a topology.
  std::string fromNic;
  std::string toNic;
  std::vector<int> channels;
};

struct ExplainedLinks {
  std::vector<ExplainedLink> list;
  bool complete;  // In a large job, the list has only links that leave the first node's ranks.
};

ExplainedLinks linksOf(const ImaginedJob& job, const Planner& planner, const Settings& settings, Collective collective,
                       const Plan& plan);

struct Explanation {
  const ImaginedJob& job;
  perf::Operation operation;
  std::vector<Verdict> verdicts;  // The chosen one, then the losers from the fastest, then those not allowed.
  std::vector<Reign> reigns;
  ExplainedLinks links;
  std::vector<std::string> settings;  // NAME=value, of each variable that is set.
  std::vector<std::string> notes;
};

std::string toText(const Explanation& explanation);
std::string toJson(const Explanation& explanation);

}  // namespace tutti::cli
