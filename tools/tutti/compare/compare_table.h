// Prints the table of `tutti compare`, a row at a time while it measures.
#pragma once

#include "tutti/compare/comparison.h"

namespace tutti::cli {

// Prints how the times are measured.
void printMethod(const CompareOptions& options);
// Prints the titles above the rows of one case. `first` is its first row.
void printTitles(const Row& first);
void printRow(const Row& row);
void printSummary(const std::vector<Row>& rows);

// Prints each library's unaligned speed as a percentage of its aligned speed.
void printLossToAlignment(const Row& unaligned, const Row& aligned);

// Prints a library's init time and GPU memory.
void printFootprint(const LibraryRecord& library);

}  // namespace tutti::cli
