// What the runtime gets from a survey, and the parts of discovery that need a sysfs of our own.
#include "topo/node_topology.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "topo/discovery.h"
#include "topo/sysfs.h"
#include "topo/topology_file.h"

namespace tutti::topo {
namespace {

namespace fs = std::filesystem;
using Ints = std::vector<int>;

SurveyRequest standIns(int ranks, bool multiNode) {
  return {{.topologyFile = SAMPLES "nccl-dump.xml"}, std::vector(ranks, kHostRank), multiNode, {"lo"}};
}

TEST(Survey, HostRanksAndRanksOnOneGpuGetOneChannelInRankOrder) {
  for (const int64_t device : {kHostRank, int64_t{0x12000}}) {
    const NodeSurvey survey = surveyNode({.ranks = std::vector(3, device)});
    EXPECT_TRUE(survey.trivial);
    EXPECT_EQ(survey.ring.channels, (std::vector<Channel>{{kNone, {0, 1, 2}, kNone}}));
    EXPECT_EQ(survey.tree.channels, survey.ring.channels);
    EXPECT_TRUE(survey.ranks[0].peers[2].direct);
  }
}

TEST(Survey, ADumpOfOneGpuChangesNothingElse) {
  NodeSurvey survey = surveyNode({{.wantsXml = true}, {0x7771000, 0x7771000}});
  EXPECT_NE(survey.topologyXml.find("rank=\"0\""), std::string::npos);
  survey.topologyXml.clear();
  survey.graphXml.clear();
  EXPECT_TRUE(survey == surveyNode({.ranks = {0x7771000, 0x7771000}}));
}

TEST(Survey, StandInsTakeTheFilesGpusAndNics) {
  EXPECT_EQ(countGpus(SAMPLES "nccl-dump.xml"), 4);
  const NodeSurvey survey = surveyNode(standIns(4, true));
  EXPECT_TRUE(survey.standIns);
  EXPECT_EQ(survey.nics, (std::vector<std::string>{"mlx5_0", "mlx5_1"}));
  const NodeSurvey::Rank& rank = survey.ranks[2];
  EXPECT_EQ(rank.numa, 1);
  EXPECT_EQ(rank.cores.front(), 32);
  EXPECT_EQ(rank.nearestNics, Ints{1});
  EXPECT_EQ(rank.peers[3], (NodeSurvey::Reach{PathType::nvl, 240, true}));
  EXPECT_EQ(rank.peers[0], (NodeSurvey::Reach{PathType::sys, 16, false}));
  EXPECT_EQ(rank.nics[1], (NodeSurvey::Reach{PathType::pix, 12.5, true}));
  EXPECT_DOUBLE_EQ(survey.ring.bandwidth(), 25);
}

TEST(Survey, FewerRanksSearchASubset) { EXPECT_DOUBLE_EQ(surveyNode(standIns(2, false)).ring.bandwidth(), 240); }

TEST(Survey, RanksThatShareAGpuAreNeighbours) {
  const NodeSurvey survey = surveyNode(standIns(6, false));
  EXPECT_EQ(survey.ring.channels.at(0).order, (Ints{0, 4, 1, 5, 2, 3}));
  EXPECT_EQ(survey.ranks[1].peers[5].type, PathType::loc);
}

TEST(Survey, GpusAndNicsThatThisProcessCannotSeeStillGetChannels) {
  const NodeSurvey survey = surveyNode({{.wantsXml = true}, {0x7772000, 0x7771000}, true, {"lo", "absent_0:1"}});
  EXPECT_EQ(survey.ranks[0].peers[1].type, PathType::phb);
  EXPECT_EQ(survey.ranks[0].nearestNics, (Ints{0, 1}));
  EXPECT_EQ(survey.ring.channels.size(), 2U);
  EXPECT_NE(survey.topologyXml.find("busid=\"0077:72:00.0\""), std::string::npos);
  EXPECT_NE(survey.graphXml.find("<net dev=\"0x1\"/>"), std::string::npos);
}

TEST(Survey, SurvivesEncoding) {
  SurveyRequest request = standIns(6, true);
  request.options.wantsXml = true;
  for (const NodeSurvey& survey : {surveyNode(request), surveyNode({.ranks = std::vector(100, kHostRank)})}) {
    EXPECT_TRUE(decodeSurvey(encode(survey)) == survey);
  }
}

TEST(Discovery, LeavesTheAffinityAlone) {
  cpu_set_t before;
  cpu_set_t after;
  sched_getaffinity(0, sizeof before, &before);
  EXPECT_FALSE(discoverMachine().cpus.empty());
  sched_getaffinity(0, sizeof after, &after);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

// A card with one working RDMA port of two, in a slot slower than itself, and a virtio interface.
class FakeSysfs : public testing::Test {
 protected:
  FakeSysfs() {
    const std::string slot = "devices/pci0777:00/0777:00:01.0/";
    const std::string card = slot + "0777:01:00.0/";
    put(slot + "max_link_speed", "16.0 GT/s PCIe");
    put(slot + "max_link_width", "16");
    put(card + "max_link_speed", "32.0 GT/s PCIe");
    put(card + "max_link_width", "8");
    link("bus/pci/devices/0777:01:00.0", card);
    link("class/infiniband/mlx5_0/device", card);
    put("class/infiniband/mlx5_0/ports/1/state", "1: DOWN");
    put("class/infiniband/mlx5_0/ports/2/state", "4: ACTIVE");
    put("class/infiniband/mlx5_0/ports/2/rate", "200 Gb/sec (4X HDR)");
    put("devices/pci0777:00/0777:00:02.0/virtio0/status", "");
    link("class/net/eth0/device", "devices/pci0777:00/0777:00:02.0/virtio0");
    put("class/net/eth0/speed", "-1");
    put("class/net/bond0/speed", "50000");
  }
  ~FakeSysfs() override { fs::remove_all(root); }

  fs::path prepare(const std::string& path) const {
    fs::create_directories((root / path).parent_path());
    return root / path;
  }
  void put(const std::string& path, const char* text) const { std::ofstream(prepare(path)) << text << '\n'; }
  void link(const std::string& path, const std::string& target) const {
    fs::create_symlink(root / target, prepare(path));
  }

  const fs::path root = fs::temp_directory_path() / ("tutti-sysfs-" + std::to_string(getpid()));
};

TEST_F(FakeSysfs, AJobWouldUseTheWorkingRdmaPort) {
  const Node node = discoverMachine(root);
  std::vector<std::string> ports;
  for (const Nic& nic : node.nics) {
    ports.push_back(nic.name + " " + formatBusId(node.pci.at(nic.pci).busId) + (nic.idle ? " idle" : ""));
  }
  EXPECT_EQ(ports,
            (std::vector<std::string>{"eth0 0777:00:02.0 idle", "mlx5_0 0777:01:00.0 idle", "mlx5_0 0777:01:00.0"}));
}

TEST_F(FakeSysfs, TheNetworksNamesChooseAndOrderThePorts) {
  Node node = discoverMachine(root);
  keepNics(node, {"bond0", "mlx5_0:2", "eth0"}, root);
  std::vector<double> bandwidths;
  for (const Nic& nic : node.nics) bandwidths.push_back(nic.bandwidth());
  EXPECT_EQ(bandwidths, (std::vector{6.25, 25.0, 1.25}));
}

TEST_F(FakeSysfs, ALinkIsAsFastAsItsSlowerEnd) { EXPECT_EQ(Sysfs(root).uplinkOf(0x77701000).bandwidth(), 12); }

TEST_F(FakeSysfs, AFilesPortKeepsItsPlaceAndSpeedAndItsOtherDevicesGo) {
  Node file = readTopologyFile(SAMPLES "nccl-dump.xml");
  file.nics[0].port = 2;
  Node node = complete(file, discoverMachine(root));
  EXPECT_EQ(node.nics.size(), 3U);
  keepNics(node, {"mlx5_0:2"}, root);
  EXPECT_EQ(formatBusId(node.pci.at(node.nics[0].pci).busId), "0000:14:00.0");
  EXPECT_EQ(node.nics[0].speed, 100000);
}

}  // namespace
}  // namespace tutti::topo
