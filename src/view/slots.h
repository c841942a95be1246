// How each protocol fills a slot, from the constants of transport/link.h.
#pragma once

#include <string>

namespace tutti {

inline constexpr const char* kDataColour = "#9cc7ea";
inline constexpr const char* kFlagColour = "#d55e00";

std::string slotsAsText();
std::string slotsAsSvg();
// An animation of slots as they are filled and read.
std::string fifoAsSvg();

}  // namespace tutti
