// The options of one collective, from the ncclCollConfig_t that the *Config functions take.
#pragma once

#include "exec/call.h"

namespace tutti {

// Sets the call's constraints and its event. `given` may come from an older or a newer nccl.h.
void applyCallConfig(const ncclCollConfig_t& given, Call& call);

}  // namespace tutti
