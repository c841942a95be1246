// The two trees of the double binary tree, side by side. A node has a column, and its ranks hang in a chain.
#include <fmt/format.h>

#include <algorithm>

#include "view/canvas.h"
#include "view/views.h"

namespace tutti {
namespace {

constexpr double kTreeColumn = 48;
constexpr double kChainPitch = 36;
constexpr double kTreeTop = 96;
constexpr double kRankRadius = 13;
constexpr const char* kInnerColour = "#0072b2";

class TreePicture {
 public:
  TreePicture(const ChannelGraphs& graphs, int half)
      : order_(graphs.treePlacement()),
        tree_(order_, half),
        left_(32 + half * (order_.nodes() + 1) * kTreeColumn),
        levelPitch_(static_cast<double>(order_.ranksOn(0).size()) * kChainPitch + 28) {}

  // Returns the lower right corner.
  Canvas::Point draw(Canvas& canvas, const char* title) const {
    canvas.text({left_ - kRankRadius, 56}, title, "start");
    Canvas::Point corner{left_ + order_.nodes() * kTreeColumn, 0};
    for (int node = 0; node < order_.nodes(); ++node) {
      const Canvas::Point top = at(order_.ranksOn(node).front());
      const double bottom = at(order_.ranksOn(node).back()).y + 20;
      if (order_.ranksOn(node).size() > 1)
        canvas.box({top.x - 20, top.y - 20}, 40, bottom - top.y + 20, Canvas::kNodeShade);
      corner.y = std::max(corner.y, bottom);
    }
    for (const int rank : order_.ranks()) {
      if (tree_.parent(rank) != Tree::kNone) drawEdge(canvas, rank, tree_.parent(rank));
    }
    for (const int rank : order_.ranks()) {
      const auto isElsewhere = [&](int child) { return order_.nodeOf(child) != order_.nodeOf(rank); };
      const bool isInner = std::ranges::any_of(tree_.children(rank), isElsewhere);
      canvas.disc(at(rank), kRankRadius, isInner ? kInnerColour : "white", Canvas::kInk);
      canvas.text(at(rank), std::to_string(rank), "middle", isInner ? "white" : Canvas::kInk);
    }
    return corner;
  }

 private:
  Canvas::Point at(int rank) const {
    const int node = order_.nodeOf(rank);
    const int first = order_.ranksOn(node).front();
    double y = kTreeTop + (order_.positionOf(rank) - order_.positionOf(first)) * kChainPitch;
    for (int above = tree_.parent(first); above != Tree::kNone; above = tree_.parent(above)) y += levelPitch_;
    return {left_ + node * kTreeColumn, y};
  }

  void drawEdge(Canvas& canvas, int child, int parent) const {
    const bool crossesNetwork = order_.nodeOf(child) != order_.nodeOf(parent);
    canvas.line(at(child), at(parent), crossesNetwork ? kInnerColour : Canvas::kInk, crossesNetwork ? 2.2 : 1.2);
  }

  const RankOrder& order_;
  Tree tree_;
  double left_;
  double levelPitch_;
};

}  // namespace

std::string treesAsSvg(const ChannelGraphs& graphs) {
  Canvas canvas(0, 0, fmt::format("The two trees: {} ranks on {} nodes", graphs.ranks(), graphs.treeNodes()));
  const Canvas::Point first = TreePicture(graphs, 0).draw(canvas, "Even channels");
  const Canvas::Point second = TreePicture(graphs, 1).draw(canvas, "Odd channels");
  const double y = std::max(first.y, second.y) + 24;
  canvas.disc({25, y}, 8, kInnerColour, Canvas::kInk);
  canvas.text({40, y}, "has children on other nodes. Sums flow up, and copies down.", "start");
  canvas.resize(std::max(second.x, 480.0), y + 22);
  return canvas.toText();
}

}  // namespace tutti
