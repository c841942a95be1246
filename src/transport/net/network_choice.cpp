#include "transport/net/network_choice.h"

#include <algorithm>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "bootstrap/encoding.h"

namespace tutti {
namespace {

enum class IbState : uint8_t { usable, absent, declined, broken };

struct IbAttempt {
  IbState state;
  std::string reason;  // Why it is not usable.
  std::unique_ptr<Network> network;
};

IbAttempt tryIb(const std::string& asked, const NetworkOptions& options, const Device& device,
                const Settings& settings) {
  if (settings.enabled("NCCL_IB_DISABLE")) return {IbState::declined, "NCCL_IB_DISABLE is set."};
  if (!asked.empty() && !equalsIgnoringCase(asked, "IB"))
    return {IbState::declined, "It asks for the network " + asked + "."};
  try {
    std::unique_ptr<Network> network = openIbNetwork(device, settings, options.trafficClass);
    if (network) return {IbState::usable, "", std::move(network)};
    return {IbState::absent, fmt::format("{} has no RDMA device, or no libibverbs.", shortHostName())};
  } catch (...) {
    return {IbState::broken, currentError().what()};
  }
}

}  // namespace

std::unique_ptr<Network> chooseNetwork(bool needed, const NetworkOptions& options, const Device& device,
                                       const Settings& settings, ControlPlane& plane, const std::stop_token& stop) {
  const std::string asked = settings.text("NCCL_NET").empty() ? options.name : settings.text("NCCL_NET");
  if (!needed && asked.empty()) return nullptr;
  IbAttempt own = tryIb(asked, options, device, settings);
  const Bytes report = toBytes(own.state) + own.reason;
  const std::vector<Bytes> reports =
      needed ? plane.allGather(ControlPlane::Occasion::init, plane.everyone(), report, {stop}) : std::vector{report};
  const auto firstThat = [&](auto matches) {
    return std::ranges::find_if(reports, [&](const Bytes& each) { return matches(fromBytes<IbState>(each)); }) -
           reports.begin();
  };
  const auto firstWith = [&](IbState state) { return firstThat([&](IbState each) { return each == state; }); };
  const auto why = [&](ptrdiff_t rank) {
    return fmt::format("rank {} cannot use it. {}", needed ? rank : plane.rank(),
                       reports[rank].substr(sizeof(IbState)));
  };
  const ptrdiff_t none = std::ssize(reports);
  const ptrdiff_t lacking = firstWith(IbState::broken) != none
                                ? firstWith(IbState::broken)
                                : firstThat([](IbState each) { return each != IbState::usable; });

  if (!asked.empty() && !equalsIgnoringCase(asked, "Socket")) {
    if (!equalsIgnoringCase(asked, "IB")) {
      throw Error(
          ncclInvalidUsage,
          fmt::format(
              "NCCL_NET or config.netName asks for {}, but the networks are IB and Socket. Tutti loads no plugins.",
              asked));
    }
    if (lacking != none) throw Error(ncclInvalidUsage, "NCCL_NET or config.netName asks for IB, but " + why(lacking));
  }
  if (!needed) return nullptr;
  const ptrdiff_t equipped = std::min(firstWith(IbState::usable), firstWith(IbState::broken));
  if (lacking != none && firstWith(IbState::declined) == none && equipped == plane.rank()) {
    logWarning("Data will go over TCP, which is much slower, although there is RDMA hardware: " + why(lacking));
  }
  std::unique_ptr<Network> network = lacking == none ? std::move(own.network) : openSocketNetwork(settings);
  logInfo(Subsystem::init, "Using network {}", network->name());
  return network;
}

}  // namespace tutti
