// The ways in which a collective could run, each with the reason why it may not, if there is one.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "algo/registry.h"
#include "plan/schedule_file.h"

namespace tutti {

// An algorithm of one communicator: a row of the registry, or a schedule file with a row made for it.
struct AlgorithmEntry {
  Algorithm row;
  int linkGroup;  // Unless it is lowered.
  const ScheduleFile* file = nullptr;

  // Its name in a tuning file.
  std::string_view label() const { return file != nullptr ? std::string_view(file->label) : row.name; }
  // Channel c has the same schedule as channel c % variants.
  int variants(const ChannelGraphs& graphs) const {
    return file != nullptr ? static_cast<int>(file->schedule.variants.size()) : graphs.variants(row.graph);
  }
  Schedule schedule(const ScheduleRequest& request) const {
    if (file == nullptr) return row.schedule(request);
    return file->schedule.variants[request.channel % variants(request.graphs)][request.rank];
  }
};

struct Exclusion {
  std::string reason;
  bool isHard;  // If not, it is only advice, and a measured time overrules it.
};

struct Option {
  const AlgorithmEntry* algorithm;
  Protocol protocol;
  Lowering lowering;
  std::optional<Exclusion> exclusion;

  bool mayBeMeasured() const { return !exclusion || !exclusion->isHard; }
};

struct OptionSet {
  std::vector<Option> options;
  std::string complaint;  // What to warn of when the collective is first used.

  bool anyRemains() const {
    return std::ranges::any_of(options, [](const Option& each) { return !each.exclusion; });
  }
  void complain(const std::string& sentence) { complaint += complaint.empty() ? sentence : " " + sentence; }

  // Excludes each remaining option for which `reasonFor` gives a text.
  template <class ReasonFor>
  void exclude(bool isHard, ReasonFor reasonFor) {
    for (Option& option : options) {
      if (option.exclusion) continue;
      if (std::string reason = reasonFor(option); !reason.empty()) option.exclusion = {std::move(reason), isHard};
    }
  }

  // The same, unless that would leave none. Says whether it did.
  template <class ReasonFor>
  bool narrow(bool isHard, ReasonFor reasonFor) {
    OptionSet narrowed = *this;
    narrowed.exclude(isHard, reasonFor);
    if (!narrowed.anyRemains()) return false;
    *this = std::move(narrowed);
    return true;
  }
};

}  // namespace tutti
