// Calls that take an algorithm and a protocol to their edges.
#pragma once

#include <tutti.h>

#include <algorithm>
#include <span>

#include "support/check.h"
#include "support/operation.h"

namespace test {

inline constexpr std::array kProtocols{"LL", "LL128", "Simple"};

inline tuttiPlan_t planOf(const Rank& rank, const char* collective, size_t count = 1000) {
  tuttiPlan_t plan{};
  REQUIRE(tuttiCommGetPlan(rank.comm, collective, count, ncclFloat32, &plan));
  return plan;
}

// Counts on both sides of an LL packet and an LL128 line, and one large enough for every channel.
inline Calls awkwardCalls(int ranks, std::span<const Kind> kinds = kCollectives) {
  Calls calls;
  for (const Kind kind : kinds) {
    for (const size_t bytes : {1, 9, 119, 121, 2051, 60'013, 1'500'007 / (hasBlocks(kind) ? ranks : 1)}) {
      const uint64_t choice = hash({calls.size(), static_cast<uint64_t>(ranks)});
      const ncclDataType_t type = kTypes[choice % kTypes.size()];
      calls.push_back({.kind = kind,
                       .count = (bytes - 1) / formatOf(type).size + 1,
                       .type = type,
                       .op = kOps[(choice >> 8) % kOps.size()],
                       .root = static_cast<int>(calls.size()) % ranks,
                       .inPlace = kind != Kind::AlltoAll && (choice >> 16) % 2 == 0,
                       .unaligned = (choice >> 24) % 2 == 0});
    }
  }
  for (int root = 0; root < ranks && std::ranges::count(kinds, Kind::Reduce) != 0; ++root) {
    calls.push_back({.kind = Kind::Reduce, .op = ncclAvg, .root = root});
    calls.push_back({.kind = Kind::Broadcast, .root = root});
  }
  return calls;
}

inline Calls everyReduction(size_t count, Kind kind = Kind::AllReduce) {
  Calls calls;
  for (const ncclDataType_t type : kTypes) {
    for (const ncclRedOp_t op : kOps) {
      for (const bool unaligned : {false, true}) {
        calls.push_back({.kind = kind, .count = count, .type = type, .op = op, .unaligned = unaligned});
      }
    }
  }
  return calls;
}

}  // namespace test
