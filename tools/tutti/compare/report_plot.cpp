// Curves over message size, in SVG.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "common/wording.h"
#include "tutti/compare/report.h"

namespace tutti::cli {
namespace {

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

// Okabe and Ito's colours, which the colour-blind can tell apart. Further lines are dashed.
std::string strokeOf(size_t index) {
  static constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000"};
  static constexpr std::array kDashes = {"none", "7 3", "2 3"};
  return fmt::format(R"(color="{}" stroke="currentColor" stroke-width="2" stroke-dasharray="{}")",
                     kColours[index % kColours.size()], kDashes[index / kColours.size() % kDashes.size()]);
}

std::string svgText(double x, double y, const std::string& text, const char* style = R"(text-anchor="middle")") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" {}>{}</text>)", x, y, style, asMarkupText(text));
}

std::string svgOf(size_t width, size_t height, const std::string& body) {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" font-family="sans-serif" )"
      R"(font-size="12" fill="#222"><rect width="100%" height="100%" fill="white"/>{2}</svg>)"
      "\n",
      width, height, body);
}

std::vector<Curve> curvesOf(const Board& board, Quantity quantity) {
  std::vector<Curve> curves;
  for (size_t index = 0; index < board.columns.size(); ++index) {
    const Column& column = board.columns[index];
    Curve curve{column.label(), index};
    if (quantity == Quantity::ratio) curve.points = board.ratios(column);
    // In one run every ratio is Tutti's, so the settings say it all.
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

// Sizes and times are on logarithmic scales. The others start at zero.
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

  std::string draw(const Panel& panel, size_t left, size_t top) const {
    std::string svg =
        fmt::format(R"svg(<g transform="translate({} {})">)svg", left + kPanelLeft, top + kPanelTop) + grid();
    for (const Curve& curve : panel.curves) {
      std::string path;
      std::string dots;
      for (const auto& [bytes, value] : curve.points) {
        path += fmt::format("{:.1f},{:.1f} ", x(bytes), y(value));
        dots += fmt::format(
            R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5" stroke="none"><title>{}, {}: {:.2f}</title></circle>)", x(bytes),
            y(value), asMarkupText(curve.label), sizeText(bytes), value);
      }
      svg += fmt::format("\n<g {} fill=\"currentColor\"><polyline points=\"{}\" fill=\"none\"/>{}</g>",
                         strokeOf(curve.stroke), path, dots);
    }
    return svg + svgText(kPanelWidth / 2.0, -10, panel.title) + "</g>\n";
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

  std::string grid() const {
    std::string svg;
    for (const double tick : ticks_) {
      svg += fmt::format(R"(<path d="M0 {:.1f}h{}" stroke="#ddd"/>)", y(tick), kPanelWidth);
      svg += svgText(-6, y(tick) + 4, fmt::format("{:g}", tick), R"(text-anchor="end")");
    }
    const int doublings = static_cast<int>(std::log2(largest_ / smallest_));
    // An even stride meets the sizes of a sweep in steps of 4.
    const int stride = doublings <= 5 ? 1 : (doublings + 11) / 12 * 2;
    for (int shift = 0; shift <= doublings; shift += stride) {
      svg += fmt::format(R"(<path d="M{:.1f} 0v{}" stroke="#eee"/>)", x(smallest_ << shift), kPanelHeight);
      svg += svgText(x(smallest_ << shift), kPanelHeight + 16, roundedSize(smallest_ << shift));
    }
    if (quantity_ == Quantity::ratio)
      svg += fmt::format(R"(<path d="M0 {:.1f}h{}" stroke="#444" stroke-dasharray="4 3"/>)", y(1), kPanelWidth);
    return svg + svgText(kPanelWidth / 2.0, kPanelHeight + 34, "bytes");
  }

  Quantity quantity_;
  uint64_t smallest_ = UINT64_MAX;
  uint64_t largest_ = 0;
  std::vector<double> ticks_;
};

// Gives the curves of one label one stroke in all panels. Returns the legend, and moves `top` below it.
std::string legendOf(std::vector<Panel>& panels, size_t& width, size_t& top) {
  std::vector<std::string> labels;
  std::string svg;
  size_t left = kPanelLeft;
  for (Panel& panel : panels) {
    for (Curve& curve : panel.curves) {
      curve.stroke = std::ranges::find(labels, curve.label) - labels.begin();
      if (curve.stroke < labels.size()) continue;
      labels.push_back(curve.label);
      const size_t length = 42 + 7 * curve.label.size();
      width = std::max(width, kPanelLeft + length);
      if (left + length > width) std::tie(left, top) = std::pair(kPanelLeft, top + 18);
      svg += fmt::format(R"(<path d="M{} {}h18" {}/>)", left, top, strokeOf(curve.stroke));
      svg += svgText(left + 23, top + 4, curve.label, "");
      left += length;
    }
  }
  top += 12;
  return svg;
}

}  // namespace

std::string asMarkupText(const std::string& text) {
  std::string safe;
  for (const char letter : printable(text)) {
    const bool isSpecial = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += isSpecial ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::string swatch(size_t index) {
  return fmt::format(R"(<svg width="26" height="10"><path d="M0 5h26" {}/></svg>)", strokeOf(index));
}

std::string plotPanel(const Board& board, Quantity quantity) {
  const Panel panel{kQuantityTitles[static_cast<int>(quantity)], curvesOf(board, quantity)};
  return panel.curves.empty() ? "" : svgOf(kCellWidth, kCellHeight, Axes({&panel, 1}, quantity).draw(panel, 0, 0));
}

std::string plotFile(std::span<const Board> boards, Quantity quantity, const std::string& title) {
  constexpr size_t kPanelsInARow = 3;
  const bool differOnlyInRanks =
      std::ranges::all_of(boards, [&](const Board& each) { return each.what.title() == boards[0].what.title(); });
  std::vector<Panel> panels;
  for (const Board& board : boards) {
    Panel panel{differOnlyInRanks ? counted(board.what.ranks, "rank") : board.title(), curvesOf(board, quantity)};
    if (!panel.curves.empty()) panels.push_back(std::move(panel));
  }
  if (panels.empty()) return {};

  const std::string usual = kQuantityTitles[static_cast<int>(quantity)];
  const std::string heading = !title.empty()      ? title
                              : differOnlyInRanks ? usual + ": " + boards[0].what.title()
                                                  : usual;
  size_t width = std::max(kCellWidth * std::min(panels.size(), kPanelsInARow), kPanelLeft + 9 * heading.size());
  size_t top = 42;
  std::string body = svgText(kPanelLeft, 22, heading, R"(font-size="15" font-weight="bold")");
  body += legendOf(panels, width, top);
  const Axes axes(panels, quantity);
  for (size_t index = 0; index < panels.size(); ++index)
    body += axes.draw(panels[index], index % kPanelsInARow * kCellWidth, top + index / kPanelsInARow * kCellHeight);
  return svgOf(width, top + ((panels.size() - 1) / kPanelsInARow + 1) * kCellHeight, body);
}

}  // namespace tutti::cli
