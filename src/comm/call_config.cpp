#include "comm/call_config.h"

#include <algorithm>
#include <cstring>

#include "base/log.h"
#include "comm/config.h"
#include "exec/work.h"
#include "plan/selection.h"

namespace tutti {
namespace {

ncclCollConfig_t readCallConfig(const ncclCollConfig_t& given) {
  constexpr size_t kFirstSize = offsetof(ncclCollConfig_t, launchCompletionEvent);
  if (given.size < kFirstSize || given.magic != NCCL_API_MAGIC)
    throw Error(ncclInvalidArgument,
                "config has the wrong size or magic number. Start it from NCCL_COLLCONFIG_INITIALIZER.");
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  std::memcpy(&config, &given,
              given.version < NCCL_VERSION(2, 32, 0) ? kFirstSize : std::min(given.size, sizeof config));
  checkConfigField("maxCTAs", config.maxCTAs, 1, INT_MAX);
  checkConfigField("minCTAs", config.minCTAs, 1, config.maxCTAs > 0 ? config.maxCTAs : INT_MAX);
  checkConfigField("CTAPolicy", config.CTAPolicy, 0, NCCL_CTA_POLICY_EFFICIENCY | NCCL_CTA_POLICY_ZERO);
  if (config.forceAlgSelection != 0 && config.forceAlgSelection != 1) {
    throw Error(ncclInvalidArgument,
                fmt::format("config.forceAlgSelection is {}, but must be 0 or 1.", config.forceAlgSelection));
  }
  return config;
}

Selection readSelection(const ncclCollConfig_t& config) {
  try {
    return config.algSelection != nullptr ? parseSelection(config.algSelection) : 0;
  } catch (const Error& error) {
    if (config.forceAlgSelection != 0) throw;
    if (isFirstMention(error.what()))
      logWarning(fmt::format("{} It is not forced, so it is passed over.", error.what()));
    return 0;
  }
}

uint8_t channelLimit(int blocks) { return static_cast<uint8_t>(std::clamp(blocks, 0, kMaxChannels)); }

}  // namespace

void applyCallConfig(const ncclCollConfig_t& given, Call& call) {
  const ncclCollConfig_t config = readCallConfig(given);
  const Selection selection = readSelection(config);
  call.constraints = {.selection = selection,
                      .leastChannels = channelLimit(config.minCTAs),
                      .mostChannels = channelLimit(config.maxCTAs),
                      .isForced = selection != 0 && config.forceAlgSelection != 0};
  call.launchEvent = config.launchCompletionEvent;
}

}  // namespace tutti
