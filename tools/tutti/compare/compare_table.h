// The table that `tutti compare` prints as it goes.
#pragma once

#include "tutti/compare/comparison.h"

namespace tutti::cli {

void printMethod(const CompareOptions& options);
// Heads the rows of one case, of which `first` is the first.
void printTitles(const Row& first);
void printRow(const Row& row);
void printSummary(const std::vector<Row>& rows);
void printLossToAlignment(const Row& unaligned, const Row& aligned);
void printFootprint(const LibraryRecord& library);

}  // namespace tutti::cli
