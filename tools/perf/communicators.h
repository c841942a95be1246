// Creates and destroys one library's communicators, one for each rank of a worker, and waits for their operations.
#pragma once

#include "perf/worker.h"

namespace tutti::perf {

// The constructor and the destructor are collective: every worker of the job must call them.
class Communicators {
 public:
  // Also registers the worker's buffers, if the options ask for that.
  Communicators(const Worker& worker, const Library& library);

  const Worker& worker() const { return worker_; }
  const Library& library() const { return library_; }
  // The communicator of worker().ranks()[i].
  ncclComm_t operator[](size_t i) const { return comms_[i]; }

  // Returns when the streams of the worker's ranks are idle. Fails if the library reports an error meanwhile.
  void wait() const;

 private:
  void connect();
  void registerBuffers(std::byte* Rank::*buffer);
  void registerWindows(std::byte* Rank::*buffer);
  void checkHealth() const;

  const Worker& worker_;
  const Library& library_;
  std::vector<ncclComm_t> comms_;
  Cleanup cleanup_;
};

}  // namespace tutti::perf
