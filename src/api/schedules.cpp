// The entry points that prove, draw and simulate a schedule, with no communicator.
#include <tutti.h>

#include "algo/schedule_json.h"
#include "api/entry.h"
#include "base/per_thread.h"
#include "comm/config.h"
#include "sim/simulator.h"
#include "view/views.h"

using namespace tutti;

namespace {

JobSchedule scheduleIn(const char* text) {
  const std::string_view json = notNull(text, "schedule");
  if (json.size() > kMaxScheduleFileBytes)
    throw Error(ncclInvalidUsage, fmt::format("The schedule is larger than {} MiB.", kMaxScheduleFileBytes / kMiB));
  return parseSchedule(std::string(json), "The schedule");
}

const char* keptForThread(std::string text) {
  struct LastScheduleText {
    std::string text;
  };
  return (perThread<LastScheduleText>().text = std::move(text)).c_str();
}

}  // namespace

ncclResult_t tuttiScheduleVerify(const char* schedule, const char** fault) {
  return entry([&] { *notNull(fault, "fault") = keptForThread(verify(scheduleIn(schedule)).reason); });
}

ncclResult_t tuttiScheduleShow(const char* schedule, tuttiView_t view, int nodes, size_t bytes, const char** text) {
  return entry([&] {
    notNull(text, "text");
    const JobSchedule job = scheduleIn(schedule);
    const Timeline timeline(job, nodes);
    switch (view) {
      case tuttiViewText: *text = keptForThread(toText(timeline, bytes)); return;
      case tuttiViewSvg: *text = keptForThread(toSvg(timeline)); return;
      case tuttiViewHtml: *text = keptForThread(toHtml(timeline, bytes)); return;
    }
    throw Error(ncclInvalidArgument, fmt::format("view is {}, but must be from 0 to 2.", static_cast<int>(view)));
  });
}

ncclResult_t tuttiScheduleSimulate(const char* schedule, const char* machine, int nodes, const size_t* bytes, int count,
                                   double* microseconds) {
  return entry([&] {
    const JobSchedule job = scheduleIn(schedule);
    if (nodes < 0 || count < 0) throw Error(ncclInvalidArgument, "nodes and count may not be negative.");
    const Settings settings = Settings::fromEnvironment();
    const SimulationOptions options{.job = {{.machine = notNull(machine, "machine")}, nodes, job.size()},
                                    .schedule = job};
    Simulator simulator(options, job.collective, defaultChannelBounds(settings), settings);
    for (int index = 0; index < count; ++index) {
      const size_t blockBytes =
          checkedBytes(notNull(bytes, "bytes")[index], ncclInt8, 1) / info(job.collective).blocks(job.size());
      notNull(microseconds, "microseconds")[index] =
          simulator.predictChoice(std::max<size_t>(blockBytes, 1)).timing.micros;
    }
  });
}
