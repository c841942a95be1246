#include "tutti/compare/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "common/wording.h"
#include "view/canvas.h"

namespace tutti::cli {
namespace {

constexpr int kFontSize = 12;
constexpr int kPanelWidth = 280;
constexpr int kPanelHeight = 220;
// Around a panel, for its title and the labels of its axes.
constexpr int kPanelLeft = 56;
constexpr int kPanelTop = 28;
constexpr int kCellWidth = kPanelLeft + kPanelWidth + 20;
constexpr int kCellHeight = kPanelTop + kPanelHeight + 44;
constexpr std::array kQuantityTitles = {"Time in µs", "Bus bandwidth in GB/s", "The baseline's time over this one's"};

struct Curve {
  std::string label;
  size_t stroke;
  std::map<uint64_t, double> points;
};

struct Panel {
  std::string title;
  std::vector<Curve> curves;
};

// Adds a group whose "currentColor" and dashes tell curve number `index` from the others. The colours are Okabe and
// Ito's, which colour-blind readers can tell apart. When they run out, they repeat with dashed lines.
SvgGroup curveGroup(SvgGroup parent, size_t index) {
  static constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000"};
  static constexpr std::array kDashes = {"none", "7 3", "2 3"};
  return parent.group({{"color", kColours[index % kColours.size()]},
                       {"stroke-dasharray", kDashes[index / kColours.size() % kDashes.size()]}});
}

void drawSwatch(SvgGroup parent, size_t index, Canvas::Point start, double length) {
  curveGroup(parent, index).line(start, {start.x + length, start.y}, "currentColor", 2);
}

std::vector<Curve> curvesOf(const CaseTable& table, Quantity quantity) {
  std::vector<Curve> curves;
  for (size_t index = 0; index < table.columns.size(); ++index) {
    const Column& column = table.columns[index];
    Curve curve{column.label(), index};
    if (quantity == Quantity::ratio) curve.points = table.ratios(column);
    // In a single run every ratio is Tutti's, so the settings alone identify the curve.
    if (quantity == Quantity::ratio && column.run->name.empty() && !column.settings.empty())
      curve.label = column.settings;
    for (const auto& [bytes, sample] : column.samples) {
      if (quantity == Quantity::ratio || !sample->isRight()) continue;
      curve.points[bytes] = quantity == Quantity::time ? sample->time() : sample->busBandwidth;
    }
    if (!curve.points.empty()) curves.push_back(std::move(curve));
  }
  return curves;
}

// The axes that all panels of a plot share. Sizes and times have logarithmic scales. Bandwidths and ratios have linear
// scales that start at zero.
class Axes {
 public:
  Axes(std::span<const Panel> panels, Quantity quantity) : quantity_(quantity) {
    double least = HUGE_VAL;
    double most = quantity == Quantity::ratio ? 1 : 1e-3;
    for (const Panel& panel : panels) {
      for (const Curve& curve : panel.curves) {
        for (const auto& [bytes, value] : curve.points) {
          smallest_ = std::min(smallest_, bytes);
          largest_ = std::max(largest_, bytes);
          least = std::min(least, value);
          most = std::max(most, value);
        }
      }
    }
    double step = std::pow(10, std::floor(std::log10(most / 6)));
    for (const double factor : {2.0, 2.5, 2.0}) step *= step * 7 > most ? 1 : factor;
    const bool isTime = quantity == Quantity::time;
    ticks_ = {isTime ? std::pow(10, std::floor(std::log10(least))) : 0};
    while (ticks_.back() <= most) ticks_.push_back(isTime ? ticks_.back() * 10 : ticks_.back() + step);
  }

  void draw(Canvas& canvas, const Panel& panel, size_t left, size_t top) const {
    SvgGroup area = canvas.group({{"transform", fmt::format("translate({} {})", left + kPanelLeft, top + kPanelTop)}});
    drawGrid(area);
    for (const Curve& curve : panel.curves) {
      SvgGroup group = curveGroup(area, curve.stroke);
      std::vector<Canvas::Point> points;
      for (const auto& [bytes, value] : curve.points) {
        points.push_back({x(bytes), y(value)});
        setTooltip(group.disc(points.back(), 2.5, "currentColor", "none"),
                   fmt::format("{}, {}: {:.2f}", curve.label, sizeText(bytes), value));
      }
      // The line must not hide the dots' tooltips from the pointer.
      setAttributes(group.polyline(points, "currentColor", 2), {{"pointer-events", "none"}});
    }
    area.text({kPanelWidth / 2.0, -14.5}, panel.title, "middle");
  }

 private:
  double x(uint64_t bytes) const {
    const double span = std::log2(largest_) - std::log2(smallest_);
    return kPanelWidth * (span > 0 ? (std::log2(bytes) - std::log2(smallest_)) / span : 0.5);
  }

  double y(double value) const {
    const auto scaled = [&](double each) { return quantity_ == Quantity::time ? std::log(each) : each; };
    return kPanelHeight * (scaled(ticks_.back()) - scaled(value)) / (scaled(ticks_.back()) - scaled(ticks_.front()));
  }

  void drawGrid(SvgGroup area) const {
    for (const double tick : ticks_) {
      area.line({0, y(tick)}, {kPanelWidth, y(tick)}, "#ddd", 1);
      area.text({-6, y(tick) - 0.5}, fmt::format("{:g}", tick), "end");
    }
    const int doublings = static_cast<int>(std::log2(largest_ / smallest_));
    // The stride is even, so that the grid lines fall on the sizes of a sweep with a factor of 4.
    const int stride = doublings <= 5 ? 1 : (doublings + 11) / 12 * 2;
    for (int shift = 0; shift <= doublings; shift += stride) {
      const uint64_t bytes = smallest_ << shift;
      area.line({x(bytes), 0}, {x(bytes), kPanelHeight}, "#eee", 1);
      area.text({x(bytes), kPanelHeight + 11.5}, roundedSize(bytes), "middle");
    }
    if (quantity_ == Quantity::ratio)
      setAttributes(area.line({0, y(1)}, {kPanelWidth, y(1)}, "#444", 1), {{"stroke-dasharray", "4 3"}});
    area.text({kPanelWidth / 2.0, kPanelHeight + 29.5}, "bytes", "middle");
  }

  Quantity quantity_;
  uint64_t smallest_ = UINT64_MAX;
  uint64_t largest_ = 0;
  std::vector<double> ticks_;
};

// Draws the legend, and gives curves with the same label the same stroke in all panels. It increases `width` if a label
// needs that, and moves `top` below the legend.
void drawLegend(Canvas& canvas, std::vector<Panel>& panels, size_t& width, size_t& top) {
  std::vector<std::string> labels;
  size_t left = kPanelLeft;
  for (Panel& panel : panels) {
    for (Curve& curve : panel.curves) {
      curve.stroke = std::ranges::find(labels, curve.label) - labels.begin();
      if (curve.stroke < labels.size()) continue;
      labels.push_back(curve.label);
      const size_t length = 42 + 7 * curve.label.size();
      width = std::max(width, kPanelLeft + length);
      if (left + length > width) std::tie(left, top) = std::pair(kPanelLeft, top + 18);
      const Canvas::Point start{static_cast<double>(left), static_cast<double>(top)};
      drawSwatch(canvas, curve.stroke, start, 18);
      canvas.text({start.x + 23, start.y - 0.5}, curve.label, "start");
      left += length;
    }
  }
  top += 12;
}

}  // namespace

std::string swatch(size_t index) {
  Canvas canvas(26, 10, "");
  drawSwatch(canvas, index, {0, 5}, 26);
  return canvas.toText();
}

std::string plotPanel(const CaseTable& table, Quantity quantity) {
  const Panel panel{kQuantityTitles[static_cast<int>(quantity)], curvesOf(table, quantity)};
  if (panel.curves.empty()) return {};
  Canvas canvas(kCellWidth, kCellHeight, "", kFontSize);
  Axes({&panel, 1}, quantity).draw(canvas, panel, 0, 0);
  return canvas.toText();
}

std::string plotFile(std::span<const CaseTable> tables, Quantity quantity, const std::string& title) {
  constexpr size_t kPanelsInARow = 3;
  const bool differOnlyInRanks =
      std::ranges::all_of(tables, [&](const CaseTable& each) { return each.what.title() == tables[0].what.title(); });
  std::vector<Panel> panels;
  for (const CaseTable& table : tables) {
    Panel panel{differOnlyInRanks ? counted(table.what.ranks, "rank") : table.title(), curvesOf(table, quantity)};
    if (!panel.curves.empty()) panels.push_back(std::move(panel));
  }
  if (panels.empty()) return {};

  const std::string usual = kQuantityTitles[static_cast<int>(quantity)];
  const std::string heading = !title.empty()      ? title
                              : differOnlyInRanks ? usual + ": " + tables[0].what.title()
                                                  : usual;
  size_t width = std::max(kCellWidth * std::min(panels.size(), kPanelsInARow), kPanelLeft + 9 * heading.size());
  size_t top = 48;
  Canvas canvas(0, 0, heading, kFontSize);
  drawLegend(canvas, panels, width, top);
  const Axes axes(panels, quantity);
  for (size_t index = 0; index < panels.size(); ++index)
    axes.draw(canvas, panels[index], index % kPanelsInARow * kCellWidth, top + index / kPanelsInARow * kCellHeight);
  const size_t rows = (panels.size() - 1) / kPanelsInARow + 1;
  canvas.resize(static_cast<double>(width), static_cast<double>(top + rows * kCellHeight));
  return canvas.toText();
}

}  // namespace tutti::cli
