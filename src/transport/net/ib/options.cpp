#include "transport/net/ib/options.h"

#include "base/error.h"
#include "base/text.h"

namespace tutti::ib {
namespace {

constexpr int kMaxServiceLevel = 15;

int inRange(std::string_view name, int64_t value, int least, int most) {
  if (value >= least && value <= most) return static_cast<int>(value);
  throw Error(ncclInvalidUsage,
              fmt::format("{}={} is out of range. Use a value from {} to {}.", name, value, least, most));
}

int read(const Settings& settings, SettingName<SettingType::integer> name, int least, int most, int unset = 0) {
  return inRange(kSettingRows[name.row].name, settings.integer(name).value_or(unset), least, most);
}

GidOptions readGidOptions(const Settings& settings) {
  GidOptions options{.index = read(settings, "NCCL_IB_GID_INDEX", -1, UINT8_MAX),
                     .roceVersion = read(settings, "NCCL_IB_ROCE_VERSION_NUM", 1, 2)};
  const std::string family = settings.text("NCCL_IB_ADDR_FAMILY");
  if (equalsIgnoringCase(family, "AF_INET6")) {
    options.family = AF_INET6;
  } else if (!equalsIgnoringCase(family, "AF_INET")) {
    throw Error(ncclInvalidUsage,
                fmt::format("NCCL_IB_ADDR_FAMILY={} is not a family. Use AF_INET or AF_INET6.", family));
  }
  const std::string range = settings.text("NCCL_IB_ADDR_RANGE");
  options.range = Subnet::parse(range);
  if (!range.empty() && !options.range) {
    throw Error(ncclInvalidUsage,
                fmt::format("NCCL_IB_ADDR_RANGE={} is not a subnet. Write it like 10.1.0.0/16 or fd00::/64.", range));
  }
  return options;
}

}  // namespace

Options Options::from(const Settings& settings, std::optional<int> configClass) {
  // The config's one field gives both RoCE's traffic class (0 to 255) and InfiniBand's service level (0 to 15).
  const int usualClass = inRange("The config's trafficClass", configClass.value_or(0), 0, UINT8_MAX);
  const int usualLevel = usualClass <= kMaxServiceLevel ? usualClass : 0;

  Options options{readGidOptions(settings)};
  options.trafficClass = read(settings, "NCCL_IB_TC", 0, UINT8_MAX, usualClass);
  options.serviceLevel = read(settings, "NCCL_IB_SL", 0, kMaxServiceLevel, usualLevel);
  options.pkeyIndex = read(settings, "NCCL_IB_PKEY", 0, UINT16_MAX);
  options.timeout = read(settings, "NCCL_IB_TIMEOUT", 0, 31);
  options.retryCount = read(settings, "NCCL_IB_RETRY_CNT", 0, 7);
  options.queuePairs = read(settings, "NCCL_IB_QPS_PER_CONNECTION", 1, 128);
  options.splitsData = settings.enabled("NCCL_IB_SPLIT_DATA_ON_QPS");
  options.relaxesOrdering = read(settings, "NCCL_IB_PCI_RELAXED_ORDERING", 0, 2) != 0;
  return options;
}

}  // namespace tutti::ib
