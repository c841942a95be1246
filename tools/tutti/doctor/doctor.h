// `tutti doctor`: the acceptance of a cluster in four steps, alone or under a launcher.
//
// The doctor's own processes touch no driver and no library under test. They only start errands, which do, and tell
// each other what came of them. So a hang or a crash is one more finding.
#pragma once

#include "common/failure.h"
#include "tutti/doctor/options.h"

namespace tutti::doctor {

perf::Exit run(const Options& options);

// If the command line is that of an errand, does the errand.
bool runSubprocess(int argc, char** argv);

}  // namespace tutti::doctor
