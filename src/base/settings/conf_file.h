// The parser of nccl.conf files, which hold one NAME=value a line. docs/settings.md gives the syntax.
#pragma once

#include <string>
#include <vector>

namespace tutti {

// One NAME=value, from a file or from the environment.
struct Assignment {
  std::string name;
  std::string value;
  std::string file = {};  // Empty for the environment.
  int line = 0;

  // Returns where it was written: "environment" or "FILE:LINE".
  std::string source() const;
};

struct ConfFile {
  enum class State { read, absent, unreadable, malformed };

  std::string path;
  State state = State::read;
  std::string problem = {};  // The error message, in every state but `read`.
  std::vector<Assignment> assignments = {};
  std::vector<std::string> skippedLines = {};  // A message for each of the first few that hold no setting.
};

// Reads and parses a file. A failure is returned in `state` and `problem`. It is neither logged nor thrown, because the
// log itself is configured from these files.
ConfFile readConfFile(const std::string& path);

// Like readConfFile(), but reads each path only once in a process, as NCCL does. So reading the settings is cheap, the
// path may be a pipe, and an edit made while a job runs does not change the settings of later communicators.
const ConfFile& confFile(const std::string& path);

}  // namespace tutti
