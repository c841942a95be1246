// The grammar of NCCL_ALGO and NCCL_PROTO: clauses of the form [collective:][^]name,name, separated by ";".
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "algo/collective.h"

namespace tutti {

class AllowList {
 public:
  // Throws on a word that is not among `words`. `variable` is only for that message.
  AllowList(std::string_view variable, std::string_view text, std::span<const char* const> words);

  // Whether the list allows words[word]. Nothing if no clause covers the collective.
  std::optional<bool> allows(Collective collective, int word) const;

 private:
  std::array<std::optional<unsigned>, kCollectives.size()> masks_;
};

}  // namespace tutti
