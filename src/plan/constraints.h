// What the user's settings allow the planner to choose: NCCL_ALGO, NCCL_PROTO and TUTTI_DETERMINISTIC.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/settings/settings.h"
#include "plan/options.h"

namespace tutti {

// The grammar of NCCL_ALGO and NCCL_PROTO: clauses of the form [collective:][^]word,word, separated by ";".
class AllowList {
 public:
  // Throws on a word that is not among `words`.
  AllowList(std::string_view variable, std::string_view text, const std::vector<std::string_view>& words);

  // As NAME=value.
  const std::string& setting() const { return setting_; }
  bool covers(Collective collective) const { return clauses_[static_cast<int>(collective)].has_value(); }
  // Whether it allows the thing that has these names. It does if no clause covers the collective.
  bool allows(Collective collective, const std::vector<std::string_view>& names) const;

 private:
  struct Clause {
    std::set<std::string_view> words;
    bool excludes;
  };

  std::string setting_;
  std::array<std::optional<Clause>, kCollectives.size()> clauses_;
};

class Constraints {
 public:
  // Throws if a list is malformed.
  explicit Constraints(const Settings& settings);

  bool needsRankOrder() const { return needsRankOrder_; }

  bool namesAlgorithms(Collective collective) const { return algorithms_.covers(collective); }

  // A list that would leave no option is passed over, with a complaint.
  bool allows(Collective collective, std::string_view algorithm, Protocol protocol) const {
    return algorithms_.allows(collective, {algorithm}) && protocols_.allows(collective, {nameOf(protocol)});
  }
  void applyToAlgorithms(OptionSet& set, Collective collective) const;
  // Says whether NCCL_PROTO has decided the protocols.
  bool applyToProtocols(OptionSet& set, Collective collective) const;

 private:
  bool needsRankOrder_;
  AllowList algorithms_;
  AllowList protocols_;
};

}  // namespace tutti
