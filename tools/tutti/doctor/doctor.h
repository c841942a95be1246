// `tutti doctor`: checks a machine or a cluster in four steps: the environment, each node, pairs of nodes, and all
// ranks.
//
// It has two kinds of test. An examination (examine.h) inspects one machine, and a probe (probe.h) runs AllReduce on a
// group of nodes. Both run in subprocesses, and the doctor's own processes never load a driver or a measured library.
// So a hang or a crash becomes a finding (finding.h), and the other tests go on.
#pragma once

#include "common/failure.h"
#include "tutti/doctor/options.h"

namespace tutti::doctor {

perf::Exit run(const Options& options);

// If the command line is that of one of the doctor's subprocesses, runs its task and returns true.
bool runSubprocess(int argc, char** argv);

}  // namespace tutti::doctor
