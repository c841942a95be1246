// What `tutti explain` found, and its two ways of showing that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "perf/operation.h"
#include "plan/planner.h"
#include "sim/modelled_job.h"

namespace tutti::cli {

struct JudgedPlan {
  enum class Outcome { chosen, lost, notAllowed };

  Plan plan;
  Outcome outcome;
  std::string reason;
  bool hasTime = true;
};

// The choice from this size up to the next entry's.
struct Winner {
  size_t fromBytes;
  const AlgorithmEntry* algorithm;
  Protocol protocol;
};

// One direction between two ranks, on the channels that carry it alike.
struct ExplainedLink {
  int from;
  int to;
  LinkDescription how;
  std::vector<int> channels;
};

struct ExplainedLinks {
  std::vector<ExplainedLink> list;
  bool complete;  // In a large job, the list has only links that leave the first node's ranks.
};

struct Explanation {
  const ModelledJob& job;
  int channels;
  perf::Operation operation;
  std::vector<JudgedPlan> candidates;  // The chosen one, then the losers from the fastest, then those not allowed.
  std::vector<Winner> winners;
  ExplainedLinks links;
  std::vector<std::string> settings;  // NAME=value, of each variable that is set.
  std::vector<std::string> notes;
};

std::string toText(const Explanation& explanation);
std::string toJson(const Explanation& explanation);

}  // namespace tutti::cli
