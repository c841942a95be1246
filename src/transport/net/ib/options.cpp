#include "transport/net/ib/options.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "bootstrap/reachability.h"

namespace tutti::ib {
namespace {

constexpr int kMaxServiceLevel = 15;
constexpr int kMaxTimeout = 31;

// Reads variables, and notes each value that it has had to replace.
struct Reader {
  using Name = SettingName<SettingType::integer>;

  int inRange(std::string_view name, int64_t value, int least, int most, int64_t instead) const {
    if (value >= least && value <= most) return static_cast<int>(value);
    corrections.push_back(fmt::format("{}={} is not from {} to {}, so {} is used.", name, value, least, most, instead));
    return static_cast<int>(instead);
  }

  // An amount is replaced by the nearest that is possible.
  int amount(Name name, int least, int most) const {
    const int64_t value = *settings.integer(name);
    return inRange(kSettingRows[name.row].name, value, least, most, std::clamp<int64_t>(value, least, most));
  }

  // A number that names something is replaced by the usual one, for which -1 also stands.
  int label(Name name, int least, int most, int usual) const {
    const int64_t value = settings.integer(name).value_or(-1);
    return value == -1 ? usual : inRange(kSettingRows[name.row].name, value, least, most, usual);
  }

  GidOptions gidOptions() const {
    GidOptions options{.index = label("NCCL_IB_GID_INDEX", 0, UINT8_MAX, -1),
                       .roceVersion = label("NCCL_IB_ROCE_VERSION_NUM", 1, 2, 2)};
    const std::string family = settings.text("NCCL_IB_ADDR_FAMILY");
    if (equalsIgnoringCase(family, "AF_INET6")) {
      options.family = AF_INET6;
    } else if (!equalsIgnoringCase(family, "AF_INET")) {
      corrections.push_back(
          fmt::format("NCCL_IB_ADDR_FAMILY={} is not AF_INET or AF_INET6, so AF_INET is used.", family));
    }
    const std::string range = settings.text("NCCL_IB_ADDR_RANGE");
    options.range = Subnet::parse(range);
    if (!range.empty() && !options.range) {
      corrections.push_back(
          fmt::format("NCCL_IB_ADDR_RANGE={} is not a subnet like 10.1.0.0/16 or fd00::/64, so it is ignored.", range));
    }
    return options;
  }

  const Settings& settings;
  std::vector<std::string>& corrections;
};

}  // namespace

Options Options::from(const Settings& settings, std::optional<int> configClass) {
  Options options{};
  const Reader read{settings, options.corrections};
  // The config's one field gives both RoCE's traffic class (0 to 255) and InfiniBand's service level (0 to 15).
  const int usualClass = read.inRange("The config's trafficClass", configClass.value_or(0), 0, UINT8_MAX, 0);
  const int usualLevel = usualClass <= kMaxServiceLevel ? usualClass : 0;

  options.gid = read.gidOptions();
  options.trafficClass = read.label("NCCL_IB_TC", 0, UINT8_MAX, usualClass);
  options.serviceLevel = read.label("NCCL_IB_SL", 0, kMaxServiceLevel, usualLevel);
  options.pkeyIndex = read.label("NCCL_IB_PKEY", 0, UINT16_MAX, 0);
  options.timeout =
      settings.integer("NCCL_IB_TIMEOUT") > kMaxTimeout ? 0 : read.label("NCCL_IB_TIMEOUT", 0, kMaxTimeout, 20);
  options.retryCount = settings.integer("NCCL_IB_RETRY_CNT") == -1 ? 7 : read.amount("NCCL_IB_RETRY_CNT", 0, 7);
  options.queuePairs = read.amount("NCCL_IB_QPS_PER_CONNECTION", 1, 128);
  options.splitsData = settings.enabled("NCCL_IB_SPLIT_DATA_ON_QPS");
  options.relaxesOrdering = read.amount("NCCL_IB_PCI_RELAXED_ORDERING", 0, 2) != 0;
  if (const int64_t asked = settings.integer("NCCL_IB_ADAPTIVE_ROUTING").value_or(-1); asked >= 0)
    options.routesAdaptively = asked != 0;
  options.adaptiveThreshold = read.amount("NCCL_IB_AR_THRESHOLD", 0, INT32_MAX);
  options.usesEce = settings.enabled("NCCL_IB_ECE_ENABLE");
  options.connectTime = tutti::connectTime(settings);
  return options;
}

}  // namespace tutti::ib
