// The three ways in which a schedule's timeline is presented, the phrases that they share, and a picture of the trees.
#pragma once

#include <string>

#include "algo/channel_graphs.h"
#include "sim/timeline.h"

namespace tutti {

// "3", or "0-2,5". They are in ascending order, whatever their order in the message.
std::string nameChunks(const TimedMessage& message);
// Whose inputs are in any of the chunks: "rank 2", or "ranks 0-2, 5".
std::string nameContributors(std::span<const ChunkContent> chunks);
// What the receiver does with it: "adds, keeps, passes on".
std::string nameFate(const TimedMessage& message);
// Steps, messages and bytes, for a call whose larger buffer has `bytes`.
std::string totalsOf(const Timeline& timeline, size_t bytes);

std::string toText(const Timeline& timeline, size_t bytes);
std::string toHtml(const Timeline& timeline, size_t bytes);
std::string toSvg(const Timeline& timeline);

std::string treesAsSvg(const ChannelGraphs& graphs);

}  // namespace tutti
