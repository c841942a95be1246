#include "comm/suspension.h"

namespace tutti {
namespace {

void meetAllRanks(const Communicator::Use& use, Occasion occasion, const JobWaits& waits) {
  use.plane().allGather(occasion, use.plane().everyone(), {}, waits.limit(use));
}

// A rank that stops half-way has links that nobody can use, so its communicator fails.
void changeLinks(const Communicator::Use& use, void (LinkTable::*change)()) {
  try {
    (use.engine().links.*change)();
  } catch (...) {
    throw use.communicator()->giveUpWork(use.communicator()->failure().value_or(currentError()));
  }
}

}  // namespace

AsyncJob suspendJob(const CommunicatorPtr& communicator) {
  const JobWaits waits(communicator, Occasion::suspend);
  return waits.job([communicator, waits] {
    const Communicator::Use use(communicator);
    communicator->requireReady();
    // Once all ranks have met, none has a kernel left to launch, so the waits that follow will end.
    meetAllRanks(use, Occasion::suspend, waits);
    use.engine().executor->drain();
    communicator->requireNoFailure();
    communicator->requireReady();
    // No event tells of the replays of a graph without mixing support.
    communicator->device()->awaitAllWork();
    changeLinks(use, &LinkTable::suspend);
    communicator->markSuspended();
    // Pages go back only when both ends of a link have let go of them.
    meetAllRanks(use, Occasion::suspend, waits);
  });
}

AsyncJob resumeJob(const CommunicatorPtr& communicator) {
  const JobWaits waits(communicator, Occasion::resume);
  return waits.job([communicator, waits] {
    const Communicator::Use use(communicator);
    communicator->requireSuspended();
    meetAllRanks(use, Occasion::resume, waits);
    changeLinks(use, &LinkTable::resume);
    communicator->markResumed();
  });
}

}  // namespace tutti
