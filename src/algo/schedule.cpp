#include "algo/schedule.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace tutti {

std::string JobSchedule::purpose() const {
  return fmt::format("{} on {}{}", info(collective).name, counted(size(), "rank"),
                     info(collective).rooted ? fmt::format(" with root {}", root) : "");
}

int widestMessageOf(const RankSchedules& schedules) {
  int widest = 1;
  for (const Schedule& schedule : schedules) {
    schedule.forEachStep([&](const Step& step) {
      step.forEachOperand([&](const Place& place, bool /*isDestination*/) {
        if (place.isFifo()) widest = std::max(widest, step.chunks.count);
      });
    });
  }
  return widest;
}

MemoryCells::MemoryCells(Collective collective, const ScheduleForm& form, int rank, int root, bool inPlace) {
  const CollectiveInfo& about = info(collective);
  const auto chunksOf = [&](const BufferShape& buffer) {
    if (!buffer.heldBy(rank, root)) return 0;
    return about.chunksAreBlocks() ? buffer.blocks(form.chunks) : form.chunks;
  };
  const int inputs = chunksOf(about.input);
  const int outputs = chunksOf(about.output);
  chunks_ = {inputs, outputs, form.scratchChunks};
  starts_ = {0, inputs, inputs + outputs};
  size_ = inputs + outputs + form.scratchChunks;
  if (!inPlace || inputs == 0 || outputs == 0) return;
  // The smaller buffer is this rank's block of the larger.
  starts_[0] = inputs < outputs ? rank : 0;
  starts_[1] = outputs < inputs ? rank : 0;
}

}  // namespace tutti
