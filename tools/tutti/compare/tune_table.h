// The table that `tutti tune` prints. In its rows, the sample without settings is the library's own choice.
#pragma once

#include "tutti/compare/comparison.h"

namespace tutti::cli {

class TuneTable {
 public:
  TuneTable(const Case& what, bool showsAll);

  void add(const Row& row);
  // Tells how far the library's own choice fell short, and which settings are best at which sizes.
  void finish() const;

 private:
  void printBestForAllSizes() const;

  bool showsAll_;
  std::vector<Row> rows_;
};

}  // namespace tutti::cli
