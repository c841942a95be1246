// What the wires between GPUs cost, for the planner and the simulator. Times are in microseconds. docs/simulation.md
// names the measurements that they come from.
#pragma once

#include <array>

#include "base/protocol.h"

namespace tutti {

using PerProtocol = std::array<double, kProtocols.size()>;

// The share of a slot that is data.
inline constexpr PerProtocol kPayloadShare = {0.5, 120.0 / 128, 1};

// What a hop takes longer than one within a GPU: a hop of NCCL's on that wire, less one of Tutti's within a GPU.
// NVLink's is the mean of A100 and H100. Their curves use Simple only where latency hardly shows, so that has PCIe's.
inline constexpr PerProtocol kWireOfNvlink = {0, 1.0, 0.9};
inline constexpr PerProtocol kWireOfPcie = {0.6, 1.5, 0.9};
inline constexpr double kWireOfRdma = 4.6;

// These were measured on Tutti: the same for ranks of one GPU that talk through host memory, and a whole hop over TCP.
inline constexpr PerProtocol kWireOfSharedPcie = {2, 2, 2.5};
inline constexpr double kHopOverTcp = 12;

// A hop between nodes, for an executor whose hop within a GPU is given.
constexpr double networkHop(bool isRdma, double hopInGpu) { return isRdma ? hopInGpu + kWireOfRdma : kHopOverTcp; }

// What each further message on a connection adds. That of RDMA is assumed.
constexpr double networkMessage(bool isRdma) { return isRdma ? 0.5 : 5; }

// What a collective gets of the speeds in topo/paths.h.
inline constexpr double kPcieEfficiency = 0.84;  // Between GPUs. A NIC gets all.
constexpr double nvlinkEfficiency(int sm) { return sm >= 90 ? 1.02 : 0.95; }

}  // namespace tutti
