#include "plan/selection.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/text.h"
#include "plan/routing.h"

namespace tutti {
namespace {

// All schedule files share the row after the registry's, and NCCL's algorithms that Tutti lacks share the last bit.
constexpr Selection kOnlyNccls = Selection{1} << 63;
constexpr std::string_view kSymmetricKernels = "SYMK_";

Selection bitOf(size_t row, Protocol protocol) {
  return Selection{1} << (row * kProtocols.size() + static_cast<size_t>(protocol));
}

struct SelectionNames {
  SelectionNames() {
    for (size_t index = 0; index <= algorithms().size(); ++index) {
      const Algorithm row = index < algorithms().size() ? algorithms()[index] : Algorithm{.name = "Custom"};
      for (const Protocol protocol : kProtocols) {
        if (row.mostRanks == 1 || !row.protocols.contains(protocol)) continue;
        for (const char* word : {row.name, row.family})
          all.emplace_back(upperCase(fmt::format("{}_{}", word, nameOf(protocol))), bitOf(index, protocol));
      }
    }
    for (const char* name :
         {"COLLNET_DIRECT_SIMPLE", "COLLNET_CHAIN_SIMPLE", "NVLS_SIMPLE", "NVLSTREE_SIMPLE", "SYMK_"})
      all.emplace_back(name, kOnlyNccls);
  }

  std::vector<std::pair<std::string, Selection>> all;
};

Selection namesStartingWith(std::string_view tag) {
  Selection found = tag.starts_with(kSymmetricKernels) ? kOnlyNccls : 0;
  for (const auto& [name, bit] : processWide<SelectionNames>().all) found |= name.starts_with(tag) ? bit : 0;
  return found;
}

}  // namespace

Selection parseSelection(std::string_view text) {
  const auto refuse = [&](const std::string& why) {
    return Error(ncclInvalidArgument, fmt::format("config.algSelection {:.200?} {}", text, why));
  };
  std::string plain = upperCase(text);
  std::erase_if(plain, [](char letter) { return letter == ' ' || letter == '\t'; });
  Selection selection = 0;
  for (const std::string_view term : split(plain, ',')) {
    const std::vector<std::string_view> tags = split(term, '+');
    if (std::ssize(tags) != std::ranges::count(term, '+') + 1) throw refuse("has a + without a tag on each side.");
    Selection common = namesStartingWith("");
    for (std::string_view tag : tags) {
      const bool negates = consume(tag, '^');
      const Selection named = tag.empty() ? 0 : namesStartingWith(tag);
      if (named == 0)
        throw refuse(fmt::format("has the unknown tag {:.40?}. A tag is the start of a name such as RING_LL128.", tag));
      common &= negates ? ~named : named;
    }
    if (common == 0) throw refuse(fmt::format("selects nothing by {:.80}.", term));
    selection |= common;
  }
  return selection;
}

Selection selectionOf(const AlgorithmEntry& algorithm, Protocol protocol) {
  return bitOf(std::min<size_t>(algorithm.linkGroup - link_groups::kFirstAlgorithm, algorithms().size()), protocol);
}

}  // namespace tutti
