// A finding is the result of one check of the doctor, with a grade and, if something is wrong, a remedy.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tutti::doctor {

// From best to worst. A check is skipped if it does not apply, or cannot be made here.
enum class Grade : uint8_t { skip, pass, warn, fail };

inline const char* nameOf(Grade grade) {
  constexpr const char* kNames[] = {"skip", "pass", "warn", "fail"};
  return kNames[static_cast<int>(grade)];
}

struct Finding {
  Grade grade = Grade::pass;
  std::string check;  // Scripts may rely on these names, which docs/doctor.md lists.
  std::string text;
  std::string remedy;  // Every warning and failure has one.
  std::vector<std::string> nodes;
  int step = 0;
};

using Findings = std::vector<Finding>;

}  // namespace tutti::doctor
