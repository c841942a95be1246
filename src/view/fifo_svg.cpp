// Three messages through a FIFO under each protocol, as a picture that plays its frames in a loop. A frame is the time
// that a write takes to cross the wire.
#include <fmt/format.h>

#include <algorithm>

#include "transport/link.h"
#include "view/canvas.h"
#include "view/slots.h"

namespace tutti {
namespace {

constexpr int kFrames = 10;
constexpr int kMessagesShown = 3;
constexpr double kSecondsOfFrame = 1.6;
constexpr double kSlotWidth = 48;
constexpr double kSlotHeight = 28;
constexpr double kFirstSlotX = 330;
constexpr double kWireX = 190;
constexpr double kProtocolPitch = 124;
constexpr const char* kEmptyColour = "#f1f3f6";

// The frames in which something happens to a message, counted from the one in which its data is on the wire.
struct Stages {
  int isRead;
  int isFreed() const { return isRead + 2; }
};

class FifoFrame {
 public:
  FifoFrame(SvgGroup group, Protocol protocol, int frame)
      : group_(group),
        protocol_(protocol),
        frame_(frame),
        top_(92 + static_cast<int>(protocol) * kProtocolPitch),
        stages_{protocol == Protocol::simple ? 3 : 1} {}

  void draw() {
    group_.text({16, top_ + 14}, nameOf(protocol_), "start");
    group_.text({84, top_ + 14}, fmt::format("head {}", countPast(stages_.isFreed())), "start");
    for (int slot = 0; slot < kSlots; ++slot) group_.box(slotCorner(slot), kSlotWidth, kSlotHeight, kEmptyColour);
    if (protocol_ == Protocol::simple)
      group_.text({slotCorner(kSlots).x + 4, top_ + 14}, fmt::format("tail {}", countPast(stages_.isRead)), "start",
                  kFlagColour);
    group_.line({150, top_ + 14}, {kFirstSlotX - 8, top_ + 14}, "#aab2bd", 1);
    for (int message = 0; message < kMessagesShown; ++message) drawMessage(message);
    group_.text({84, top_ + 84}, caption(), "start");
  }

 private:
  int ageOf(int message) const { return frame_ - 1 - message; }
  int countPast(int stage) const { return std::clamp(frame_ - stage, 0, kMessagesShown); }
  Canvas::Point slotCorner(int slot) const { return {kFirstSlotX + slot * (kSlotWidth + 4), top_}; }

  void drawSlice(Canvas::Point corner, int message) {
    group_.box(corner, kSlotWidth, kSlotHeight, kDataColour);
    const int flags = protocol_ == Protocol::ll ? 4 : protocol_ == Protocol::ll128 ? 1 : 0;
    const double width = protocol_ == Protocol::ll ? kSlotWidth / 8 : kSlotWidth / 16;
    for (int flag = 1; flag <= flags; ++flag)
      group_.box({corner.x + flag * kSlotWidth / flags - width, corner.y}, width, kSlotHeight, kFlagColour);
    if (flags > 0)
      group_.text({corner.x + kSlotWidth / 2, corner.y - 9}, fmt::format("flag {}", message + 1), "middle",
                  kFlagColour);
  }

  void drawMessage(int message) {
    const int age = ageOf(message);
    const auto note = [&](double x, double below, const std::string& words) {
      group_.text({x, top_ + kSlotHeight + below}, words, "middle");
    };
    if (age == 0) drawSlice({kWireX, top_}, message);
    if (age > 0 && age <= stages_.isRead) drawSlice(slotCorner(message), message);
    if (age == stages_.isRead) note(slotCorner(message).x + kSlotWidth / 2, 12, "read");
    if (age == stages_.isRead + 1) note(kWireX + 24, 28, fmt::format("← head {}", message + 1));
    if (protocol_ != Protocol::simple) return;
    if (age == 1) note(kWireX - 12, 12, "← arrived");
    if (age == 2) note(kWireX + 70, 12, fmt::format("tail {} →", message + 1));
  }

  // It follows the first message.
  const char* caption() const {
    const int age = ageOf(0);
    if (age < 0) return "The slots are free.";
    if (age == 0)
      return protocol_ == Protocol::simple ? "The data crosses the wire."
                                           : "The data and its flags cross the wire together.";
    if (age == stages_.isRead)
      return protocol_ == Protocol::simple ? "The tail has moved, so the receiver reads."
                                           : "The receiver finds the right flags, and reads at once.";
    if (age == 1) return "The data is there, but the receiver cannot know. The sender's fence waits to hear of it.";
    if (age < stages_.isRead) return "Only now may the sender write the tail.";
    return countPast(stages_.isFreed()) < kMessagesShown ? "The head goes back, and frees the slot."
                                                         : "All three slots are free again.";
  }

  SvgGroup group_;
  Protocol protocol_;
  int frame_;
  double top_;
  Stages stages_;
};

}  // namespace

std::string fifoAsSvg() {
  Canvas canvas(820, 92 + kProtocols.size() * kProtocolPitch, "Three messages through a FIFO");
  canvas.text({84, 54}, "sender", "start");
  canvas.text({kWireX + kSlotWidth / 2, 54}, "wire", "middle");
  canvas.text({kFirstSlotX, 54}, "the receiver's slots", "start");
  for (int frame = 0; frame < kFrames; ++frame) {
    SvgGroup group = canvas.frame(frame, kFrames, kSecondsOfFrame);
    group.text({804, 24}, fmt::format("time {}", frame), "end");
    for (const Protocol protocol : kProtocols) FifoFrame(group, protocol, frame).draw();
  }
  return canvas.toText();
}

}  // namespace tutti
