#include "transport/net/socket/reachable_interfaces.h"

#include <algorithm>
#include <deque>
#include <set>

#include "base/log.h"
#include "bootstrap/reachability.h"
#include "transport/net/socket/handshake.h"

namespace tutti {
namespace {

// It allows for one lost SYN, which Linux sends again after a second.
constexpr std::chrono::milliseconds kPatience{1500};

// A rank's interfaces by name, each with a port that listens for probes.
using Candidates = std::vector<std::pair<std::string, Address>>;

// The ranks that `rank` probes. The ranks of a node share out those of the two nodes beside it.
std::set<int> ranksProbedBy(int rank, const std::vector<std::vector<int>>& nodes) {
  const auto own = std::ranges::find_if(nodes, [&](const auto& node) { return std::ranges::count(node, rank) != 0; });
  const size_t local = std::ranges::find(*own, rank) - own->begin();
  std::set<int> ranks;
  for (const size_t step : {size_t{1}, nodes.size() - 1}) {
    const std::vector<int>& other = nodes[(own - nodes.begin() + step) % nodes.size()];
    for (size_t index = local; index < other.size(); index += own->size()) ranks.insert(other[index]);
  }
  return ranks;
}

// Returns the names of the interfaces that do not answer.
std::set<std::string> findUnreachable(const std::set<int>& ranks, const std::vector<Bytes>& candidatesByRank,
                                      const Address& local, const std::stop_token& stop) {
  std::vector<std::string> names;
  std::vector<Address> addresses;
  for (const int rank : ranks) {
    for (const auto& [name, address] : wire::decode<Candidates>(candidatesByRank[rank])) {
      names.push_back(name);
      addresses.push_back(address.seenFrom(local));
    }
  }
  const std::vector<int> errors = probe(addresses, kPatience, stop);
  std::set<std::string> unreachable;
  for (size_t index = 0; index < names.size(); ++index) {
    if (errors[index] != 0) unreachable.insert(names[index]);
  }
  return unreachable;
}

}  // namespace

std::vector<Interface> findReachableInterfaces(const std::vector<std::vector<int>>& nodes, const Settings& settings,
                                               ControlPlane& plane, const std::stop_token& stop) {
  const Address bootstrap = plane.member(plane.rank()).contact.address;
  const auto isBootstrap = [&](const Interface& each) { return each.address.isSameHost(bootstrap); };
  std::vector<Interface> all;
  std::vector<Interface> chosen;
  std::deque<SocketListener> listeners;
  const std::vector<Bytes> candidatesByRank = plane.allOrNone({stop}, settings, [&] {
    const InterfaceOptions options = InterfaceOptions::from(settings);
    all = listInterfaces();
    chosen = chooseInterfaces(all, options);
    Candidates candidates;
    if (options.isAutomatic() && !std::ranges::all_of(chosen, isBootstrap)) {
      for (const Interface& each : chosen)
        candidates.emplace_back(each.name, listeners.emplace_back(each.address).address());
    }
    return wire::encode(candidates);
  });
  if (std::ranges::count(candidatesByRank, wire::encode(Candidates())) == plane.size()) return chosen;

  const std::vector<Bytes> findings = plane.allOrNone({stop}, settings, [&] {
    return wire::encode(findUnreachable(ranksProbedBy(plane.rank(), nodes), candidatesByRank, bootstrap, stop));
  });
  std::set<std::string> unreachable;
  for (const Bytes& each : findings) unreachable.merge(wire::decode<std::set<std::string>>(each));
  std::vector<Interface> kept;
  for (const Interface& each : chosen) {
    if (listeners.empty() || isBootstrap(each) || !unreachable.contains(each.name)) {
      kept.push_back(each);
    } else {
      logInfo(Subsystem::init, "NET/Socket : {}:{} is left out, because not all nodes reach each other by it",
              each.name, each.address.host());
    }
  }
  if (kept.empty()) std::ranges::copy_if(all, std::back_inserter(kept), isBootstrap);
  return kept.empty() ? chosen : kept;
}

}  // namespace tutti
