// Classifies a variable's name: it may be in the settings table, be read only by real NCCL, belong to another program,
// or be a misspelling.
#pragma once

#include <optional>
#include <string_view>

namespace tutti {

// Returns whether the name starts with NCCL_ or TUTTI_, in upper or lower case.
bool hasOurPrefix(std::string_view name);

// Returns the index in kSettingRows of the variable that has this name, or had it in an older NCCL.
std::optional<size_t> rowNamed(std::string_view name);

// Returns whether real NCCL reads this variable, and Tutti does not.
bool isOnlyNccls(std::string_view name);

// Returns whether the name has one of our prefixes but belongs to a build system, a container, a framework or a tool.
bool belongsToOthers(std::string_view name);

// Returns the known name of which `name` is probably a misspelling, or an empty string.
std::string_view nearestName(std::string_view name);

}  // namespace tutti
