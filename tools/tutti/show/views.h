// The three ways in which `tutti show` presents a schedule's timeline, and the phrases that they share.
#pragma once

#include <string>

#include "sim/timeline.h"

namespace tutti::cli {

// "3", or "0-2,5". They are in ascending order, whatever their order in the message.
std::string nameChunks(const TimedMessage& message);
// Whose inputs are in any of the chunks: "rank 2", or "ranks 0-2, 5".
std::string nameRanks(std::span<const ChunkContent> chunks);
// What the receiver does with it: "adds, keeps, passes on".
std::string nameFate(const TimedMessage& message);
// Steps, messages and bytes, for a call whose larger buffer has `bytes`.
std::string totalsOf(const Timeline& timeline, size_t bytes);

std::string toText(const Timeline& timeline, size_t bytes);
std::string toHtml(const Timeline& timeline, size_t bytes);
std::string toSvg(const Timeline& timeline);

}  // namespace tutti::cli
