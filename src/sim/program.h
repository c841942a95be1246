// What the simulator plays: the lanes of all played ranks and channels, with the FIFOs that join them.
#pragma once

#include <functional>

#include "algo/analysis.h"
#include "sim/cluster_links.h"

namespace tutti {

// One algorithm's schedules for one collective, and how they are run.
struct ScheduleSet {
  std::function<Schedule(int channel, int rank)> scheduleOf;
  int variants;  // Channel c has the schedule of channel c % variants.
  int mostChannels;
  int linkGroup;
  Lowering lowering = Lowering::none;
  int queues = 1;  // Of transfers. Each has channels of its own.
};

struct SimulatedProgram {
  struct Step {
    float chunks;       // In each of its messages.
    int32_t firstFifo;  // In `ports`: its sources, and then its destinations.
    int16_t sources;
    int16_t destinations;
    // Chunks that it reads and writes in buffers.
    float loads;
    float stores;
  };
  struct Lane {
    int rank;
    int channel;  // It stands for every `period`-th from this one on.
    int queue;
    int number;
    int block;
    bool sharesBlock;
    int firstStep;
    int stepCount;
  };
  struct Fifo {
    int senderLane = 0;
    int receiverLane = 0;
    Wiring wiring;
  };

  // With `foldsChannels`, channels that have the same schedules and the same NICs are played once.
  SimulatedProgram(const ScheduleSet& schedules, const ModelledJob& job, const ClusterLinks& links, const Fold& fold,
                   bool foldsChannels);

  // How many of a call's `channels` a lane stands for.
  int copiesOf(const Lane& lane, int channels) const { return (channels - lane.channel + period - 1) / period; }
  size_t stepsOfSlice(int channels) const;

  ScheduleForm form;
  int period;
  int blocks = 0;
  bool hasUnlikeRails = false;  // Then they may not be folded, and this program is of no use.
  std::vector<Lane> lanes;
  std::vector<Step> steps;
  std::vector<int> ports;
  std::vector<Fifo> fifos;
};

}  // namespace tutti
