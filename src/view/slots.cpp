#include "view/slots.h"

#include <fmt/core.h>

#include <array>

#include "transport/link.h"
#include "view/canvas.h"

namespace tutti {
namespace {

constexpr size_t kBytesShown = 2 * kLl128LineBytes;

// A slot repeats this: some data, and then the flag that vouches for it.
struct Pattern {
  Protocol protocol;
  size_t data;
  size_t flag;

  std::string describe() const {
    if (flag == 0) return "all data; then a fence, and the tail says that the slot is full";
    return fmt::format("{} bytes of data and {} of flag, in one store; {:.4g}% is data", data, flag,
                       100.0 * static_cast<double>(data) / static_cast<double>(data + flag));
  }
};

constexpr std::array kPatterns = {Pattern{Protocol::ll, kLlDataBytes / 2, (kLlLineBytes - kLlDataBytes) / 2},
                                  Pattern{Protocol::ll128, kLl128DataBytes, kLl128LineBytes - kLl128DataBytes},
                                  Pattern{Protocol::simple, kBytesShown, 0}};

}  // namespace

std::string slotsAsText() {
  constexpr size_t kBytesPerLetter = 4;
  std::string text = fmt::format("The first {} bytes of a slot. A letter is {} bytes: d for data, F for flag.\n",
                                 kBytesShown, kBytesPerLetter);
  for (const Pattern& pattern : kPatterns) {
    text += fmt::format("\n{:<8}", nameOf(pattern.protocol));
    for (size_t at = 0; at < kBytesShown; at += kBytesPerLetter)
      text += at % (pattern.data + pattern.flag) < pattern.data ? 'd' : 'F';
    text += fmt::format("\n{:<8}{}\n", "", pattern.describe());
  }
  return text;
}

std::string slotsAsSvg() {
  constexpr double kBarHeight = 26;
  const auto width = [](size_t bytes) { return 2.5 * static_cast<double>(bytes); };
  const auto left = [&](size_t bytes) { return 84 + width(bytes); };
  Canvas canvas(left(kBytesShown) + 80, 304, fmt::format("The first {} bytes of a slot", kBytesShown));
  for (size_t at = 0; at <= kBytesShown; at += kLl128LineBytes / 2)
    canvas.text({left(at), 54}, std::to_string(at), "middle");
  double top = 68;
  for (const Pattern& pattern : kPatterns) {
    canvas.text({16, top + kBarHeight / 2}, nameOf(pattern.protocol), "start");
    canvas.box({left(0), top}, width(kBytesShown), kBarHeight, kDataColour);
    for (size_t at = pattern.data; at < kBytesShown; at += pattern.data + pattern.flag)
      canvas.box({left(at), top}, width(pattern.flag), kBarHeight, kFlagColour);
    if (pattern.flag == 0) {
      canvas.box({left(kBytesShown) + 26, top}, width(sizeof(uint64_t)), kBarHeight, kFlagColour);
      canvas.text({left(kBytesShown) + 36, top + kBarHeight + 14}, "tail", "middle");
    }
    canvas.text({left(0), top + kBarHeight + 14}, pattern.describe(), "start");
    top += 68;
  }
  canvas.box({left(0), top + 4}, 14, 14, kDataColour);
  canvas.text({left(0) + 20, top + 11}, "data", "start");
  canvas.box({left(0) + 80, top + 4}, 14, 14, kFlagColour);
  canvas.text({left(0) + 100, top + 11}, "what the receiver polls", "start");
  return canvas.toText();
}

}  // namespace tutti
