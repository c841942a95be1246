// Makes the async jobs for init, split, shrink, grow and finalize. The API functions have checked the arguments.
#pragma once

#include <span>

#include "comm/async_job.h"

namespace tutti {

struct InitRequest {
  const char* origin;  // The API function that was called, for the log.
  int ranks;
  int rank;
  std::span<const ncclUniqueId> ids;
  const ncclConfig_t* config = nullptr;
  int device = kCurrentDevice;
  bool mustBlock = false;  // Overrides a non-blocking config.
};

// Reads the settings after the net plugin has started, since that may set variables.
Settings settingsForInit();

// Sets `*out` at once, so that another thread can abort the init.
AsyncJob initJob(ncclComm_t* out, const InitRequest& request);

// These set `*out` when the child is ready.
AsyncJob splitJob(ncclComm_t* out, const CommunicatorPtr& parent, int color, int key, const ncclConfig_t* config);
AsyncJob shrinkJob(ncclComm_t* out, const CommunicatorPtr& parent, std::span<const int> excluded,
                   const ncclConfig_t* config, bool cancelsParent);
// For a member of `parent`, whose `id` may be null. A newcomer has an initJob().
AsyncJob growJob(ncclComm_t* out, const CommunicatorPtr& parent, int ranks, const ncclUniqueId* id,
                 const ncclConfig_t* config);

AsyncJob finaliseJob(const CommunicatorPtr& communicator);

}  // namespace tutti
