// Saves results to the files that --json, --csv and --html name.
#pragma once

#include "tutti/compare/results.h"

namespace tutti::cli {

// An empty path means that the format was not requested.
struct ResultFiles {
  std::string json;
  std::string csv;
  std::string html;

  // Fails if one of these files or of `others` cannot be written, so that the user learns it before the measuring
  // starts. It changes no file.
  void requireWritable(std::vector<std::string> others = {}) const;
  // Replaces each file atomically, so that an interrupted run leaves complete files.
  void save(const Results& results) const;
};

}  // namespace tutti::cli
