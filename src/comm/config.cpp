#include "comm/config.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "base/error.h"
#include "exec/work.h"

namespace tutti {
namespace {

constexpr ncclConfig_t kUndefined = NCCL_CONFIG_INITIALIZER;

struct FieldRange {
  const char* name;
  int ncclConfig_t::*field;
  int least;
  int most;
};

constexpr auto kRanges = std::to_array<FieldRange>({
    {"blocking", &ncclConfig_t::blocking, 0, 1},
    {"cgaClusterSize", &ncclConfig_t::cgaClusterSize, 0, INT_MAX},
    {"minCTAs", &ncclConfig_t::minCTAs, 1, INT_MAX},
    {"maxCTAs", &ncclConfig_t::maxCTAs, 1, INT_MAX},
    {"splitShare", &ncclConfig_t::splitShare, 0, 1},
    {"collnetEnable", &ncclConfig_t::collnetEnable, 0, 1},
    {"CTAPolicy", &ncclConfig_t::CTAPolicy, 0, NCCL_CTA_POLICY_EFFICIENCY | NCCL_CTA_POLICY_ZERO},
    {"shrinkShare", &ncclConfig_t::shrinkShare, 0, 1},
    {"nvlsCTAs", &ncclConfig_t::nvlsCTAs, 1, INT_MAX},
    {"nChannelsPerNetPeer", &ncclConfig_t::nChannelsPerNetPeer, 1, 64},
    {"nvlinkCentricSched", &ncclConfig_t::nvlinkCentricSched, 0, 1},
    {"graphUsageMode", &ncclConfig_t::graphUsageMode, 0, 2},
    {"numRmaCtx", &ncclConfig_t::numRmaCtx, 0, INT_MAX},
    {"maxP2pPeers", &ncclConfig_t::maxP2pPeers, 1, INT_MAX},
    {"graphStreamOrdering", &ncclConfig_t::graphStreamOrdering, 0, 1},
    {"launchOrderImplicit", &ncclConfig_t::launchOrderImplicit, 0, 1},
    {"numRmaSig", &ncclConfig_t::numRmaSig, 0, INT_MAX},
    {"rmaEagerInit", &ncclConfig_t::rmaEagerInit, 0, 1},
    {"hostCftMode", &ncclConfig_t::hostCftMode, ncclHostCftEnable, ncclHostCftFallback},
    {"nvlsHostMode", &ncclConfig_t::nvlsHostMode, 0, INT_MAX},
});

// The size of ncclConfig_t's fields in a given release of NCCL. In a caller built against that release, any bytes
// beyond are padding and must not be read as fields.
size_t sizeInVersion(unsigned version) {
  if (version < NCCL_VERSION(2, 14, 0)) return offsetof(ncclConfig_t, blocking);
  if (version < NCCL_VERSION(2, 17, 0)) return offsetof(ncclConfig_t, cgaClusterSize);
  if (version < NCCL_VERSION(2, 18, 0)) return offsetof(ncclConfig_t, splitShare);
  if (version < NCCL_VERSION(2, 25, 0)) return offsetof(ncclConfig_t, trafficClass);
  if (version < NCCL_VERSION(2, 27, 0)) return offsetof(ncclConfig_t, commName);
  if (version < NCCL_VERSION(2, 28, 0)) return offsetof(ncclConfig_t, nChannelsPerNetPeer);
  if (version < NCCL_VERSION(2, 29, 0)) return offsetof(ncclConfig_t, graphUsageMode);
  if (version < NCCL_VERSION(2, 30, 0)) return offsetof(ncclConfig_t, maxP2pPeers);
  if (version < NCCL_VERSION(2, 30, 5)) return offsetof(ncclConfig_t, graphStreamOrdering);
  if (version < NCCL_VERSION(2, 31, 0)) return offsetof(ncclConfig_t, launchOrderImplicit);
  if (version < NCCL_VERSION(2, 32, 0)) return offsetof(ncclConfig_t, nvlsHostMode);
  return sizeof(ncclConfig_t);
}

ncclConfig_t readConfig(const ncclConfig_t* given) {
  ncclConfig_t config = kUndefined;
  if (given == nullptr) return config;
  if (given->size < offsetof(ncclConfig_t, blocking) || given->magic != kUndefined.magic) {
    throw Error(ncclInvalidArgument,
                "config has the wrong size or magic number. Start it from NCCL_CONFIG_INITIALIZER.");
  }
  std::memcpy(&config, given, std::min(given->size, sizeInVersion(given->version)));
  for (const FieldRange& range : kRanges) checkConfigField(range.name, config.*range.field, range.least, range.most);
  if (config.minCTAs > config.maxCTAs) {
    throw Error(
        ncclInvalidArgument,
        fmt::format("config.minCTAs is {}, so config.maxCTAs must be set, and to at least that.", config.minCTAs));
  }
  return config;
}

// Returns a limit on channels, or `otherwise` if it is unset, zero or negative.
int limitOr(std::optional<int64_t> limit, int otherwise) {
  return limit.value_or(0) > 0 ? static_cast<int>(std::min<int64_t>(*limit, kMaxChannels)) : otherwise;
}

}  // namespace

void checkConfigField(const char* name, int value, int least, int most) {
  if (value == NCCL_CONFIG_UNDEF_INT || (value >= least && value <= most)) return;
  throw Error(ncclInvalidArgument, fmt::format("config.{} is {}, but must be {}.", name, value,
                                               most == INT_MAX ? fmt::format("at least {}", least)
                                                               : fmt::format("from {} to {}", least, most)));
}

Config Config::with(const ncclConfig_t* given, const Settings& settings) const {
  const ncclConfig_t fields = readConfig(given);
  Config config = *this;
  if (fields.blocking != NCCL_CONFIG_UNDEF_INT) config.blocking = fields.blocking != 0;
  if (const auto forced = settings.integer("NCCL_COMM_BLOCKING")) config.blocking = *forced != 0;
  config.maxCtas = limitOr(settings.integer("NCCL_MAX_CTAS"), limitOr(fields.maxCTAs, maxCtas));
  config.minCtas =
      std::min(limitOr(settings.integer("NCCL_MIN_CTAS"), limitOr(fields.minCTAs, minCtas)), config.maxCtas);
  config.channelsPerNetPeer =
      limitOr(settings.integer("NCCL_NCHANNELS_PER_NET_PEER"), limitOr(fields.nChannelsPerNetPeer, channelsPerNetPeer));
  if (fields.netName != nullptr) config.network.name = fields.netName;
  if (fields.trafficClass != NCCL_CONFIG_UNDEF_INT) config.network.trafficClass = fields.trafficClass;
  if (fields.commName != nullptr) config.name = fields.commName;
  return config;
}

ChannelBounds Config::channelBounds(const Settings& settings) const {
  const int least = std::max(minCtas, limitOr(settings.integer("NCCL_MIN_NCHANNELS"), 1));
  const int most = std::min(maxCtas, limitOr(settings.integer("NCCL_MAX_NCHANNELS"), kMaxChannels));
  return {.least = least,
          .most = std::max(least, most),
          .leastForTransfers = std::min(limitOr(settings.integer("NCCL_MIN_P2P_NCHANNELS"), 1), maxCtas),
          .mostForTransfers = limitOr(settings.integer("NCCL_MAX_P2P_NCHANNELS"), kMaxChannels),
          .perNetworkPeer = channelsPerNetPeer};
}

}  // namespace tutti
