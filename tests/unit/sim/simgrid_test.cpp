// The flow network against SimGrid's max-min model, on random flows over random links.
#include <gtest/gtest.h>

#include <chrono>
#include <random>
#include <simgrid/s4u.hpp>

#include "sim/flows.h"

namespace tutti {
namespace {

constexpr int kLinks = 64;
constexpr int kLanes = 128;
constexpr int kFlowsOfLane = 40;

// It sends its flows one after another.
struct RandomLane {
  double start;
  std::vector<FlowNetwork::Use> uses;
  std::vector<double> sizes;
};

struct Scenario {
  Scenario() {
    std::mt19937 random(5);  // NOLINT(cert-msc51-cpp)
    for (int link = 0; link < kLinks; ++link) capacities.push_back(1e4 * static_cast<double>(1 + random() % 40));
    for (int index = 0; index < kLanes; ++index) {
      RandomLane& lane = lanes.emplace_back(RandomLane{static_cast<double>(random() % 100)});
      for (size_t link = random() % kLinks, left = 1 + random() % 4; left > 0; --left, link += 1 + random() % 9)
        lane.uses.push_back({static_cast<int>(link % kLinks), 1});
      for (int flow = 0; flow < kFlowsOfLane; ++flow)
        lane.sizes.push_back(static_cast<double>(100'000 + random() % 900'000));
    }
  }

  std::vector<double> capacities;
  std::vector<RandomLane> lanes;
};

std::vector<double> endsByTutti(const Scenario& scenario) {
  FlowNetwork network(scenario.capacities);
  std::vector<double> ends(kLanes);
  std::vector<size_t> started(kLanes);
  for (int lane = 0; lane < kLanes; ++lane) network.wakeAt(scenario.lanes[lane].start, lane);
  while (const std::optional<int> token = network.next()) {
    const RandomLane& lane = scenario.lanes[*token];
    ends[*token] = network.now();
    if (started[*token] < lane.sizes.size()) network.start(lane.sizes[started[*token]++], 1e9, lane.uses, *token);
  }
  return ends;
}

// One of its seconds stands for a microsecond.
std::vector<double> endsBySimGrid(const Scenario& scenario) {
  namespace s4u = simgrid::s4u;
  const s4u::Engine engine("reference");
  for (const char* option : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"})
    s4u::Engine::set_config(option);
  s4u::NetZone* const zone = s4u::create_full_zone("all");
  std::vector<const s4u::Link*> links;
  links.reserve(kLinks);
  for (const double capacity : scenario.capacities)
    links.push_back(zone->create_link(std::to_string(links.size()), capacity)->seal());
  std::vector<std::pair<s4u::Host*, s4u::Host*>> hosts(kLanes);
  for (int lane = 0; lane < kLanes; ++lane) {
    hosts[lane] = {zone->create_host("from" + std::to_string(lane), 1)->seal(),
                   zone->create_host("to" + std::to_string(lane), 1)->seal()};
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    std::vector<s4u::LinkInRoute> route;
    for (const FlowNetwork::Use& use : scenario.lanes[lane].uses) route.emplace_back(links[use.link]);
    zone->add_route(hosts[lane].first->get_netpoint(), hosts[lane].second->get_netpoint(), nullptr, nullptr, route,
                    false);
  }
  zone->seal();
  std::vector<double> ends(kLanes);
  for (int lane = 0; lane < kLanes; ++lane) {
    s4u::Actor::create("lane", hosts[lane].first, [&, lane] {
      s4u::this_actor::sleep_until(scenario.lanes[lane].start);
      for (const double bytes : scenario.lanes[lane].sizes)
        s4u::Comm::sendto(hosts[lane].first, hosts[lane].second, static_cast<uint64_t>(bytes));
      ends[lane] = s4u::Engine::get_clock();
    });
  }
  engine.run();
  return ends;
}

TEST(FlowNetwork, EndsEachFlowWhenSimGridDoes) {
  const Scenario scenario;
  const auto timed = [&](const char* name, auto play) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<double> ends = play(scenario);
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    std::cout << name << " takes " << time.count() / (kLanes * kFlowsOfLane) << " us a flow\n";
    return ends;
  };
  const std::vector<double> ours = timed("Tutti", endsByTutti);
  const std::vector<double> reference = timed("SimGrid", endsBySimGrid);
  for (int lane = 0; lane < kLanes; ++lane)
    EXPECT_NEAR(ours[lane], reference[lane], 0.002 * reference[lane]) << "lane " << lane;
}

}  // namespace
}  // namespace tutti
