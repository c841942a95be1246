// What tells one job from another where no unique id is passed around: with NCCL_COMM_ID, and in the tools' rendezvous.
#pragma once

#include <string>
#include <string_view>

#include "base/settings/settings.h"

namespace tutti {

// TUTTI_TOKEN, or else what the launcher calls this job. Empty if there is neither.
std::string jobIdentity(const Settings& settings);

// The complaint about an address that other machines can reach, for a job with no identity. `address` is how the user
// gave it.
std::string describeMissingIdentity(std::string_view address);

}  // namespace tutti
