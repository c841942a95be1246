// The collectives, data types and operators that can be measured, each described by a row of a table.
#pragma once

#include <span>
#include <string_view>

#include "perf/library.h"
#include "perf/pattern.h"

namespace tutti::perf {

struct DataType {
  std::string_view name;
  ncclDataType_t id;
  NumberFormat format;
};

struct Operator {
  std::string_view name;
  ncclRedOp_t id;  // Unused for mulsum, whose operator each communicator must create.
  Reduction reduction;
};

inline constexpr Operator kNoOperator{"none", ncclSum, Reduction::none};

// The arguments of one rank's call.
struct Call {
  const void* send;
  void* recv;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int root;
  ncclComm_t comm;
  cudaStream_t stream;
  int rank;
  int ranks;
  int stage;
  size_t elementBytes;
};

// A row of the table of collectives. A block is `count` elements. A rank's input is either one block or one block for
// each rank, and so is its output.
struct Collective {
  // Whose input a rank's output comes from.
  enum class Source { reduction, root, everyRank, previousRank };

  std::string_view name;
  const char* function;  // The name that tuttiCommGetPlan takes.
  Source source;
  bool splitsInput = false;  // The input has a block for each rank.
  bool onlyRootReceives = false;
  bool worksInPlace = true;
  // Bus bandwidth over algorithm bandwidth: the share of the message that must cross one rank's link.
  double (*busFactor)(double ranks);
  void (*issue)(const Library&, const Call&);
  // The rest is for those that are made of Sends and Recvs. Each *stage* is a group that needs the one before.
  int (*stages)(int ranks) = nullptr;
  // How many of a block's `count` elements go from one rank to another, if not all.
  size_t (*elementsBetween)(size_t count, int from, int to) = nullptr;
  // The share of the message that the algorithm bandwidth counts, if not all.
  double (*countedShare)(int ranks) = nullptr;

  bool reduces() const { return source == Source::reduction; }
  bool joinsOutput() const { return source == Source::everyRank; }
  bool hasABlockForEachRank() const { return splitsInput || joinsOutput(); }
  bool hasRoot() const { return source == Source::root || onlyRootReceives; }
};

std::span<const DataType> dataTypes();
std::span<const Operator> operators();
// The first are those that all tools take. The second has two more, which only have perf programs.
std::span<const Collective> collectives();
std::span<const Collective> collectivesOfPerf();

}  // namespace tutti::perf
