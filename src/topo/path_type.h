// Path types: NCCL's names for how far apart two devices are, such as NVL or PXB. A "level" is a path type used as a
// limit, as in NCCL_P2P_LEVEL.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tutti::topo {

// The types are ordered from nearest to farthest. docs/topology.md gives the meaning of each.
enum class PathType : uint8_t { loc, nvl, nvb, c2c, pix, pxb, p2c, pxn, phb, sys, net, dis };

inline constexpr std::array kPathTypeNames = {"LOC", "NVL", "NVB", "C2C", "PIX", "PXB",
                                              "P2C", "PXN", "PHB", "SYS", "NET", "DIS"};
constexpr const char* nameOf(PathType type) { return kPathTypeNames[static_cast<int>(type)]; }

std::optional<PathType> parsePathType(std::string_view name);

// Parses a value of NCCL_P2P_LEVEL or NCCL_NET_GDR_LEVEL. It is a name, or a number: 0 LOC, 1 PIX, 2 PXB, 3 PHB, and
// from 4 SYS.
std::optional<PathType> parseLevel(std::string_view text);

// Returns whether a path is within a level. The level LOC allows no path at all.
constexpr bool allows(PathType level, PathType path) { return level != PathType::loc && path <= level; }

// The farthest paths that use P2P and GPUDirect RDMA. P2P defaults to PXB, or to SYS on an AMD host with at most two
// GPUs. GPUDirect RDMA defaults to P2C.
struct Levels {
  std::optional<PathType> p2p;
  std::optional<PathType> gdr;
};

}  // namespace tutti::topo
