// Lists of environment variables under which a library is measured, and the parsing of --vary.
#pragma once

#include <string>
#include <vector>

namespace tutti::cli {

struct Variable {
  std::string name;
  std::string value;          // Empty for unset,
  bool isSetIfEmpty = false;  // unless this is true. An empty value hides one in nccl.conf.

  bool operator==(const Variable&) const = default;
};

using Variables = std::vector<Variable>;

// Formats the list as "NAME=value NAME=value".
std::string textOf(const Variables& variables);

// Sets the variables and returns their previous values. No other thread may be reading the environment.
Variables setVariables(const Variables& variables);

// Every combination of the values in arguments of the form NAME=value,value. The last one changes fastest.
std::vector<Variables> combinationsOf(const std::vector<std::string>& arguments);

}  // namespace tutti::cli
