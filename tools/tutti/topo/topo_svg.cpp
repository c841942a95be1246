// Draws the topology report: the PCIe tree, the NVLinks under its GPUs, and then a row for each channel.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "tutti/topo/topo_report.h"
#include "view/canvas.h"

namespace tutti::cli {
namespace {

using namespace topo;
using Kind = TopoItem::Kind;

constexpr double kMargin = 24;
constexpr double kBoxWidth = 58;
constexpr double kBoxHeight = 24;
constexpr double kLeafPitch = 68;
constexpr double kLevelPitch = 66;
constexpr double kHopPitch = 94;
constexpr double kRowPitch = 30;
constexpr const char* kWireColour = "#7a8594";
constexpr const char* kNvlinkColour = "#2e8b3d";

using Point = Canvas::Point;

const char* fillOf(Kind kind) {
  switch (kind) {
    case Kind::numa: return "#cfe0f7";
    case Kind::gpu: return "#cdebc5";
    case Kind::nic: return "#fbdfb5";
    default: return "#e8eaee";
  }
}

int heightOf(const TopoItem& item) {
  int height = 0;
  for (const TopoItem& child : item.children) height = std::max(height, 1 + heightOf(child));
  return height;
}

class Drawing {
 public:
  explicit Drawing(const TopoReport& report) : report_(report), gpus_(report.node.gpus.size()) {}

  std::string draw() {
    heading(report_.source);
    drawTree();
    drawNvlinks();
    for (const Graph* graph : {&report_.graphs.ring, &report_.graphs.tree}) drawGraph(*graph);
    canvas_.resize(right_ + kMargin, y_ + kMargin);
    return canvas_.toText();
  }

 private:
  // `at` is on the baseline of the letters.
  void text(Point at, const std::string& words, int size, const char* anchor = "middle",
            const char* colour = Canvas::kInk) {
    setAttributes(labels_.text({at.x, at.y - 4.5}, words, anchor, colour), {{"font-size", std::to_string(size)}});
  }

  void heading(const std::string& words) {
    y_ += kMargin + 8;
    text({kMargin, y_}, words, 14, "start");
    right_ = std::max(right_, kMargin + 8.0 * static_cast<double>(words.size()));
  }

  void wire(const std::string& path, const char* colour, double width = 1.2) { wires_.path(path, colour, width); }

  pugi::xml_node box(Point centre, const char* fill, const std::string& name, double width = kBoxWidth) {
    const pugi::xml_node rectangle =
        boxes_.box({centre.x - width / 2, centre.y - kBoxHeight / 2}, width, kBoxHeight, fill);
    setAttributes(rectangle, {{"rx", "4"}, {"stroke", kWireColour}});
    text({centre.x, centre.y + 4}, name, 11);
    right_ = std::max(right_, centre.x + width / 2);
    return rectangle;
  }

  // Draws a subtree and returns the position of its root. Leaves fill the bottom row from left to right, and a parent
  // is centred over its children.
  Point place(const TopoItem& item, double y, double leafY) {
    std::vector<Point> children;
    children.reserve(item.children.size());
    for (const TopoItem& child : item.children) children.push_back(place(child, y + kLevelPitch, leafY));
    const Point at = children.empty() ? Point{nextLeaf_ += kLeafPitch, item.kind == Kind::numa ? y : leafY}
                                      : Point{(children.front().x + children.back().x) / 2, y};
    for (size_t index = 0; index < children.size(); ++index) {
      const Point to = children[index];
      wire(fmt::format("M{:g} {:g} v26 H{:g} V{:g}", at.x, at.y, to.x, to.y), kWireColour);
      const double uplink = item.children[index].uplink;
      if (uplink > 0) text({to.x + 4, to.y - 18}, fmt::format("{:.3g}", uplink), 10, "start", kWireColour);
    }
    setTooltip(box(at, fillOf(item.kind), item.name), item.detail);
    if (item.gpu != kNone) gpus_[item.gpu] = at;
    return at;
  }

  void drawTree() {
    text({kMargin, y_ += 18}, "Figures on links are GB/s in each direction.", 11, "start", kWireColour);
    const std::vector<TopoItem> roots = treeOf(report_.node);
    int height = 0;
    for (const TopoItem& root : roots) height = std::max(height, heightOf(root));
    const double top = y_ + 32;
    y_ = top + height * kLevelPitch;
    std::optional<Point> previous;
    for (const TopoItem& root : roots) {
      const Point at = place(root, top, y_);
      if (previous) wire(fmt::format("M{:g} {:g} H{:g}", previous->x, top, at.x), kWireColour, 3);
      previous = at;
    }
    y_ += kBoxHeight / 2;
  }

  // Draws one bar for all NVSwitches, and an arc for each pair of GPUs that NVLinks join directly.
  void drawNvlinks() {
    const double top = y_;
    std::map<double, double> switched;
    for (int gpu = 0; gpu < std::ssize(gpus_); ++gpu) {
      for (int peer = 0; peer < std::ssize(gpus_); ++peer) {
        const Route& route = report_.paths.gpuToGpu[gpu][peer].shortest;
        if (route.type != PathType::nvl) continue;
        if (route.hops.size() > 1) switched[gpus_[gpu].x] = report_.paths.links[route.hops.front().link].bandwidth;
        if (route.hops.size() > 1 || peer < gpu) continue;
        const double from = gpus_[gpu].x;
        const double to = gpus_[peer].x;
        const double depth = 14 + std::abs(to - from) / 7;
        wire(fmt::format("M{:g} {:g} Q{:g} {:g} {:g} {:g}", from, top, (from + to) / 2, top + 2 * depth, to, top),
             kNvlinkColour, 1.6);
        text({(from + to) / 2, top + depth - 3}, fmt::format("{:.4g}", route.bandwidth), 10, "middle", kNvlinkColour);
        y_ = std::max(y_, top + depth);
      }
    }
    if (switched.empty()) return;
    y_ += 44;
    for (const auto& [x, bandwidth] : switched) {
      wire(fmt::format("M{:g} {:g} V{:g}", x, top, y_), kNvlinkColour, 1.6);
      text({x + 4, y_ - 22}, fmt::format("{:.4g}", bandwidth), 10, "start", kNvlinkColour);
    }
    const double left = switched.begin()->first;
    const double right = switched.rbegin()->first;
    box({(left + right) / 2, y_}, "#e4f4df", "NVSwitch", right - left + kBoxWidth);
    y_ += kBoxHeight / 2;
  }

  void drawGraph(const Graph& graph) {
    if (graph.channels.empty()) return;
    heading(summaryOf(graph));
    for (size_t index = 0; index < graph.channels.size(); ++index) {
      y_ += kRowPitch;
      text({kMargin + 14, y_ + 4}, std::to_string(index), 11, "end", kWireColour);
      Point at{kMargin + 24 + kBoxWidth / 2, y_};
      for (const ChannelHop& hop : hopsOf(report_, graph.shape, graph.channels[index])) {
        box(at, fillOf(hop.kind), hop.name);
        if (hop.arrival != PathType::loc) arrow(at, hop.arrival);
        at.x += kHopPitch;
      }
    }
    y_ += kBoxHeight / 2;
  }

  void arrow(Point into, PathType type) {
    const char* colour = type <= PathType::nvb ? kNvlinkColour : kWireColour;
    const double length = kHopPitch - kBoxWidth;
    wire(fmt::format("M{:g} {:g} h{:g} m-5 -3 l5 3 l-5 3", into.x - kBoxWidth / 2 - length, into.y + 3, length),
         colour);
    text({into.x - kHopPitch / 2 - 1, into.y - 2}, nameOf(type), 9, "middle", colour);
  }

  const TopoReport& report_;
  Canvas canvas_{0, 0, ""};
  // The layers, from back to front.
  SvgGroup wires_ = canvas_.group();
  SvgGroup boxes_ = canvas_.group();
  SvgGroup labels_ = canvas_.group();

  std::vector<Point> gpus_;
  double nextLeaf_ = kMargin + kBoxWidth / 2 - kLeafPitch;
  double y_ = 0;        // The bottom of what has been drawn.
  double right_ = 300;  // The right edge of what has been drawn.
};

}  // namespace

std::string toSvg(const TopoReport& report) { return Drawing(report).draw(); }

}  // namespace tutti::cli
