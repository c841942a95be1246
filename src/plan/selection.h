// The grammar of a call's algSelection. Each pair of an algorithm and a protocol has a *name*, such as RING_LL128. A
// *tag* selects the names that start with it, "^" negates a tag, "+" intersects, and "," unites and binds least.
#pragma once

#include <string_view>

#include "exec/call.h"
#include "plan/options.h"

namespace tutti {

// An empty text gives 0. Throws on an unknown tag, and on a term that selects nothing.
Selection parseSelection(std::string_view text);

Selection selectionOf(const AlgorithmEntry& algorithm, Protocol protocol);

}  // namespace tutti
