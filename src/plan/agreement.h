// Checks at init that all ranks will decide alike. They are compared on what their settings make of this job, so a
// difference in spelling, or in a setting that the job does not use, is no error.
#pragma once

#include <vector>

#include "bootstrap/control_plane.h"
#include "plan/tuner.h"

namespace tutti {

// What one rank contributes to the comparison.
Bytes encodeDecisions(const Planner& planner, const Tuner* tuner, const Settings& settings);

// Takes each rank's encodeDecisions(), and throws if they differ.
void requireSameDecisions(const std::vector<Bytes>& decisions, const ControlPlane& plane);

}  // namespace tutti
