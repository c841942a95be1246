// Local: a copy from input to output, which is what any collective comes to on one rank.
#include "algo/registry.h"

namespace tutti {

Schedule localSchedule(const ScheduleRequest& /*request*/) {
  Lane lane;
  lane.step(0).from(input).complete().to(output);
  return {{}, {lane}};
}

}  // namespace tutti
