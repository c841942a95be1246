#include "topo/graph_file.h"

#include <algorithm>

#include "topo/xml_file.h"

namespace tutti::topo {
namespace {

constexpr int kRingId = 0;
constexpr int kTreeId = 1;
constexpr int kRingPattern = 4;
constexpr int kPlainTreePattern = 3;

template <class Device>
int findDevice(const XmlFile& file, Element element, const std::vector<Device>& devices, const char* kind) {
  if (textOf(element, "dev").empty()) throw file.badValue(element, "dev", "a hexadecimal device index");
  // Newer versions of NCCL put the number of the host in the top byte of `dev`, so that byte is cleared.
  const uint64_t dev = file.hexadecimal(element, "dev") << 8 >> 8;
  std::string present;
  for (size_t index = 0; index < devices.size(); ++index) {
    if (static_cast<uint64_t>(devices[index].dev) == dev) return static_cast<int>(index);
    present += fmt::format(" {:#x}", devices[index].dev);
  }
  throw file.errorAt(element, fmt::format("{0} dev {1} (hexadecimal {1:#x}) is missing from this node. Its {0}s in the "
                                          "job are:{2}. Use a graph file made for these devices, or none.",
                                          kind, dev, present.empty() ? " none" : present));
}

Channel readChannel(const XmlFile& file, Element element, const Node& node, bool multiNode) {
  Channel channel;
  for (const Element child : element.children()) {
    if (isNamed(child, "gpu")) {
      const int gpu = findDevice(file, child, node.gpus, "GPU");
      if (std::ranges::count(channel.order, gpu) > 0) {
        throw file.errorAt(child, fmt::format("the channel visits GPU dev {} twice.", node.gpus[gpu].dev));
      }
      channel.order.push_back(gpu);
    } else if (isNamed(child, "net") && multiNode) {
      channel.exit = findDevice(file, child, node.nics, "NIC");
      if (channel.entry == kNone) channel.entry = channel.exit;
    }
  }
  for (int gpu = 0; gpu < std::ssize(node.gpus); ++gpu) {
    if (std::ranges::count(channel.order, gpu) > 0) continue;
    throw file.errorAt(element, fmt::format("GPU dev {} ({}) is missing from the channel, which must visit every GPU.",
                                            node.gpus[gpu].dev, formatBusId(node.busIdOf(node.gpus[gpu]))));
  }
  if (channel.order.empty()) throw file.errorAt(element, "the channel has no <gpu>.");
  return channel;
}

PathType readType(const XmlFile& file, Element element, const char* name) {
  if (textOf(element, name).empty()) return PathType::sys;
  if (const std::optional<PathType> type = parsePathType(textOf(element, name))) return *type;
  throw file.badValue(element, name, "a path type such as NVL or PIX");
}

Graph readGraph(const XmlFile& file, Element element, Shape shape, const Node& node, bool multiNode) {
  Graph graph{.shape = shape,
              .speedIntra = file.real(element, "speedintra"),
              .speedInter = file.real(element, "speedinter"),
              .latencyInter = file.real(element, "latencyinter"),
              .typeIntra = readType(file, element, "typeintra"),
              .typeInter = readType(file, element, "typeinter")};
  const int stated = file.integer(element, "nchannels", kNone);
  for (const Element channel : element.children("channel")) {
    if (std::ssize(graph.channels) == stated) break;
    graph.channels.push_back(readChannel(file, channel, node, multiNode));
  }
  if (std::ssize(graph.channels) < stated) {
    throw file.errorAt(element, fmt::format("nchannels is {}, but the graph lists {}.", stated, graph.channels.size()));
  }
  // The speeds of a graph for several nodes do not apply to a job of one node. A speed of 0 makes the search compute
  // it.
  if (!multiNode && element.child("channel").child("net")) graph.speedIntra = 0;
  return graph;
}

void writeGraph(Element element, const Graph& graph, const Node& node) {
  const bool isRing = graph.shape == Shape::ring;
  const auto crosses = [](const Channel& channel) { return channel.entry != channel.exit; };
  const auto differs = [&](const Channel& channel) { return channel.order != graph.channels.front().order; };
  setAttribute(element, "id", isRing ? kRingId : kTreeId);
  setAttribute(element, "pattern", isRing ? kRingPattern : kPlainTreePattern);
  setAttribute(element, "crossnic", std::ranges::any_of(graph.channels, crosses) ? 1 : 0);
  setAttribute(element, "nchannels", graph.channels.size());
  setAttribute(element, "speedintra", fmt::format("{:g}", graph.speedIntra));
  setAttribute(element, "speedinter", fmt::format("{:g}", graph.speedInter));
  setAttribute(element, "latencyinter", fmt::format("{:g}", graph.latencyInter));
  setAttribute(element, "typeintra", nameOf(graph.typeIntra));
  setAttribute(element, "typeinter", nameOf(graph.typeInter));
  setAttribute(element, "samechannels", std::ranges::any_of(graph.channels, differs) ? 0 : 1);
  for (const Channel& channel : graph.channels) {
    Element list = element.append_child("channel");
    const auto add = [&](const char* name, int dev) {
      setAttribute(list.append_child(name), "dev", fmt::format("{:#x}", dev));
    };
    if (channel.entry != kNone) add("net", node.nics[channel.entry].dev);
    for (const int gpu : channel.order) add("gpu", node.gpus[gpu].dev);
    if (channel.exit != kNone) add("net", node.nics[channel.exit].dev);
  }
}

}  // namespace

Graphs readGraphFile(const std::string& path, const Node& node, bool multiNode) {
  const XmlFile file(path);
  const Element root = file.root();
  if (!isNamed(root, "graphs")) {
    throw file.errorAt(root, fmt::format("a graph file starts with <graphs>, not <{}>.", root.name()));
  }
  if (file.integer(root, "version", 1) != 1) throw file.badValue(root, "version", "1");
  Graphs graphs;
  for (const Element element : root.children("graph")) {
    // The other ids are for NVLS and CollNet.
    const int id = file.integer(element, "id", kNone);
    if (id == kNone) throw file.badValue(element, "id", "0 for the ring or 1 for the tree");
    if (id == kRingId) graphs.ring = readGraph(file, element, Shape::ring, node, multiNode);
    if (id == kTreeId) graphs.tree = readGraph(file, element, Shape::tree, node, multiNode);
  }
  return graphs;
}

std::string toGraphXml(const Graphs& graphs, const Node& node) {
  pugi::xml_document document;
  Element root = document.append_child("graphs");
  setAttribute(root, "version", 1);
  writeGraph(root.append_child("graph"), graphs.ring, node);
  writeGraph(root.append_child("graph"), graphs.tree, node);
  return toText(document);
}

}  // namespace tutti::topo
