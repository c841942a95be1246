// A timeline as one still picture: a line for each rank, time from left to right, and an arrow for each message.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>

#include "view/canvas.h"
#include "view/views.h"

namespace tutti {
namespace {

using Point = Canvas::Point;

constexpr double kLeft = 84;
constexpr double kTop = 84;
constexpr double kRowPitch = 56;
constexpr double kDot = 7;
constexpr size_t kMostBadges = 64;  // In one round. More could not be read.
constexpr const char* kInk = Canvas::kInk;
constexpr const char* kRangeColour = "#39434f";
// Dark enough to carry white figures.
constexpr std::array kChunkColours = {"#0072b2", "#d55e00", "#008660", "#b4529a",
                                      "#8a6d00", "#5b4bc4", "#b02a37", "#4f6d7a"};

struct Wire {
  Point from;
  Point to;

  bool operator==(const Wire&) const = default;
  Point at(double share) const { return {std::lerp(from.x, to.x, share), std::lerp(from.y, to.y, share)}; }
  double distanceTo(Point point) const {
    return std::abs((to.x - from.x) * (point.y - from.y) - (to.y - from.y) * (point.x - from.x)) /
           std::hypot(to.x - from.x, to.y - from.y);
  }
};

class Diagram {
 public:
  explicit Diagram(const Timeline& timeline)
      : timeline_(timeline),
        pitch_(std::clamp(660.0 / std::max(timeline.rounds, 1), 110.0, 330.0)),
        corner_(at(timeline.rounds, timeline.schedule.size() - 1)),
        canvas_(std::max(corner_.x + (timeline.nodes.empty() ? 24 : 80), 480.0), corner_.y + (hasRanges() ? 84 : 56),
                timeline.title()) {}

  std::string draw() {
    drawGrid();
    for (int round = 1; round <= timeline_.rounds; ++round) {
      drawRound({std::ranges::lower_bound(timeline_.messages, round, {}, &TimedMessage::round),
                 std::ranges::upper_bound(timeline_.messages, round, {}, &TimedMessage::round)});
    }
    for (const auto& [middle, adds] : receipts_) receipt(middle, adds);
    drawKey(corner_.y + 36);
    return canvas_.toText();
  }

 private:
  static const char* colourOf(const TimedMessage& message) {
    if (message.chunks.size() > 1) return kRangeColour;
    return kChunkColours[message.chunks[0].chunk % kChunkColours.size()];
  }

  static double widthOf(const TimedMessage& message) { return 1.8 + 1.2 * std::log2(message.chunks.size()); }
  static std::string badgeTextOf(const TimedMessage& message) {
    return message.chunks.size() > 1 ? fmt::format("x{}", message.chunks.size())
                                     : std::to_string(message.chunks[0].chunk);
  }
  bool hasRanges() const { return timeline_.schedule.form().widestMessage > 1; }

  Point at(double round, int rank) const { return {kLeft + round * pitch_, kTop + rank * kRowPitch}; }

  void receipt(Point middle, bool adds) {
    canvas_.disc(middle, adds ? kDot : kDot / 2, adds ? "white" : kInk, kInk);
    if (!adds) return;
    canvas_.line({middle.x - 4, middle.y}, {middle.x + 4, middle.y}, kInk, 1.5);
    canvas_.line({middle.x, middle.y - 4}, {middle.x, middle.y + 4}, kInk, 1.5);
  }
  void badge(Point middle, const std::string& words, const char* colour) {
    canvas_.disc(middle, 6 + 3 * static_cast<double>(words.size()), colour, "white");
    canvas_.text(middle, words, "middle", "white");
  }

  void drawGrid() {
    for (int number = 0; const std::vector<int>& node : timeline_.nodes) {
      const double top = at(0, node.front()).y - 16;
      const double height = at(0, node.back()).y + 16 - top;
      canvas_.box({8, top}, corner_.x + 64, height, Canvas::kNodeShade);
      canvas_.text({corner_.x + 20, top + height / 2}, fmt::format("node {}", number++), "start");
    }
    for (int rank = 0; rank < timeline_.schedule.size(); ++rank) {
      canvas_.text({16, at(0, rank).y}, fmt::format("rank {}", rank), "start");
      canvas_.line(at(0, rank), at(timeline_.rounds, rank), "#d5d9df", 1);
    }
    for (int round = 1; round <= timeline_.rounds; ++round)
      canvas_.text({at(round - 0.5, 0).x, kTop - 26}, fmt::format("step {}", round), "middle");
  }

  Wire wireOf(const TimedMessage& message) const {
    return {at(message.round - 1, message.sender.rank), at(message.round, message.receiver())};
  }

  void drawRound(std::span<const TimedMessage> messages) {
    for (const TimedMessage& message : messages)
      canvas_.line(wireOf(message).from, wireOf(message).to, colourOf(message), widthOf(message));
    std::map<int, bool> addsByReceiver;
    for (const TimedMessage& message : messages) addsByReceiver[message.receiver()] |= message.isAdded();
    for (const auto& [receiver, adds] : addsByReceiver) receipts_.emplace_back(at(messages[0].round, receiver), adds);
    if (messages.size() > kMostBadges) return;
    std::vector<Point> badges;
    for (const TimedMessage& message : messages) {
      badges.push_back(clearestSpot(wireOf(message), messages, badges));
      badge(badges.back(), badgeTextOf(message), colourOf(message));
    }
  }

  // The first spot on the wire that is clear of the other badges, and as clear of the other wires as any.
  Point clearestSpot(const Wire& wire, std::span<const TimedMessage> messages, const std::vector<Point>& badges) const {
    const auto clearance = [&](int percent) {
      const Point spot = wire.at(percent / 100.0);
      double room = 12;
      for (const TimedMessage& other : messages) {
        if (wireOf(other) != wire) room = std::min(room, wireOf(other).distanceTo(spot));
      }
      for (const Point& other : badges)
        room = std::min(room, 4 * (std::hypot(other.x - spot.x, other.y - spot.y) - 18));
      return std::lround(room);
    };
    return wire.at(
        std::ranges::max(std::array{50, 45, 40, 35, 30, 25, 20, 15, 55, 60, 65, 70, 75, 80, 85}, {}, clearance) /
        100.0);
  }

  void drawKey(double y) {
    badge({25, y}, "0", kChunkColours[0]);
    canvas_.text({40, y}, "the chunk sent", "start");
    receipt({170, y}, false);
    canvas_.text({182, y}, "the receiver copies", "start");
    if (hasRanges()) {
      badge({25, y + 28}, "x2", kRangeColour);
      canvas_.text({44, y + 28}, "that many chunks, as one message", "start");
    }
    if (!info(timeline_.schedule.collective).reduces) return;
    receipt({338, y}, true);
    canvas_.text({352, y}, "the receiver adds", "start");
  }

  const Timeline& timeline_;
  double pitch_;
  Point corner_;
  Canvas canvas_;
  std::vector<std::pair<Point, bool>> receipts_;  // Drawn last, over the wires that leave them.
};

}  // namespace

std::string toSvg(const Timeline& timeline) { return Diagram(timeline).draw(); }

}  // namespace tutti
