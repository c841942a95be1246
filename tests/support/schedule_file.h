// Schedule files for the tests of TUTTI_SCHEDULE_FILE.
#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "support/check.h"
#include "support/environment.h"

namespace test {

// `ranks` has the text of each rank's lanes.
inline std::string scheduleText(const std::string& head, const std::vector<std::string>& ranks, int version = 1) {
  std::string text =
      concat(R"({"format": "tutti-schedule", "version": )", version, R"(, "name": "Mine", )", head, R"(, "ranks": [)");
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    text += concat(rank == 0 ? "" : ", ", R"({"rank": )", rank, R"(, "lanes": [)", ranks[rank], "]}");
  return text + "]}";
}

// While it lives, new communicators read this schedule.
class ScheduleFile {
 public:
  explicit ScheduleFile(const std::string& text) { std::ofstream(folder_.file("mine.json")) << text; }

 private:
  TemporaryFolder folder_;
  Variable variable_{"TUTTI_SCHEDULE_FILE", folder_.file("mine.json")};
};

}  // namespace test
