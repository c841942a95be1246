// Turns the simulator's predictions into samples, like those of a measured run.
#pragma once

#include "perf/operation.h"
#include "sim/simulator.h"
#include "tutti/compare/results.h"

namespace tutti::cli {

// A simulator under the variables that are set now.
std::unique_ptr<Simulator> makeSimulator(const SimulationOptions& options, const perf::Collective& collective);

Sample sampleOf(const Prediction& prediction, const perf::Operation& operation, bool isNccl,
                const std::string& settings);

}  // namespace tutti::cli
