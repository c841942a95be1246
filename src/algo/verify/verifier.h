// Proves that a schedule is right and that the executors can run it.
//
// It runs all ranks on symbols in place of numbers, out of place and in place, and checks that
//  - every output chunk ends with each contribution that belongs there exactly once, and no other;
//  - a reduction is completed once, when it has them all;
//  - no rank waits for ever when a FIFO holds kMessagesPerFifo messages, and no message is left unread;
//  - no two lanes touch a chunk in an order that timing could change.
// Each FIFO has one writer and one reader that block, so one run stands for every interleaving. Then it checks the
// limits of limits.h, unless the schedule is lowered to something that does not have them.
#pragma once

#include <string>

#include "algo/verify/symbolic_run.h"

namespace tutti {

struct Verification {
  enum class Outcome { right, wrong, beyondLimits };

  Outcome outcome = Outcome::right;
  std::string reason;  // Unless it is right: the first fault found, as a sentence.
  // Whether all ranks that end with one sum have added it up in the same order, and so hold the same bits.
  bool ranksAgreeOnBits = true;
};

// `observer` follows the first variant's run out of place.
Verification verify(const JobSchedule& job, const StepObserver& observer = {}, int fifoCapacity = kMessagesPerFifo);

}  // namespace tutti
