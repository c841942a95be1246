// What a variable's name is: a row of the table, a former name, another program's, or a slip for one of those.
#pragma once

#include <optional>
#include <string_view>

namespace tutti {

// NCCL_ or TUTTI_, in any case.
bool hasOurPrefix(std::string_view name);

// The row of the settings table that has this name now, or had it once.
std::optional<size_t> rowNamed(std::string_view name);

// Real NCCL reads it, and Tutti has nothing for it to steer.
bool isOnlyNccls(std::string_view name);

// Build scripts, containers, frameworks, plugins and our own tools name their variables as we do.
bool belongsToOthers(std::string_view name);

// The known name that was probably meant, or an empty one.
std::string_view nearestName(std::string_view name);

}  // namespace tutti
