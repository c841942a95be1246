// The three protocols by which data passes through a link's FIFO: LL (low latency), LL128 and Simple. transport/link.h
// describes the layout of each.
#pragma once

#include <array>
#include <cstdint>

namespace tutti {

enum class Protocol : uint8_t { ll, ll128, simple };

inline constexpr std::array kProtocols = {Protocol::ll, Protocol::ll128, Protocol::simple};
inline constexpr std::array kProtocolNames = {"LL", "LL128", "Simple"};
constexpr const char* nameOf(Protocol protocol) { return kProtocolNames[static_cast<int>(protocol)]; }

}  // namespace tutti
