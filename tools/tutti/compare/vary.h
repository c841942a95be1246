// `tutti compare --vary`: runs the sweeps under each combination of environment variables, and prints them side by
// side.
#pragma once

#include "tutti/compare/options.h"

namespace tutti::cli {

Exit vary(const CompareOptions& options);

}  // namespace tutti::cli
