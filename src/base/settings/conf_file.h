// Reads nccl.conf files, however an editor saved them.
#pragma once

#include <string>
#include <vector>

namespace tutti {

// NAME=value, from a file or from the environment.
struct Assignment {
  std::string name;
  std::string value;
  std::string file = {};  // Empty for the environment.
  int line = 0;

  // "environment", or "FILE:LINE".
  std::string source() const;
};

struct ConfFile {
  enum class State { read, absent, unreadable, malformed };

  std::string path;
  State state = State::read;
  std::string problem = {};  // Says why, unless the file was read.
  std::vector<Assignment> assignments = {};
};

// The log is set up from these files, so this neither logs nor throws for a bad one.
ConfFile readConfFile(const std::string& path);

// The same, but a path is read once in a process, as NCCL does: that keeps settings cheap, lets the path be a pipe,
// and keeps an edit from reaching some ranks of a running job.
const ConfFile& confFile(const std::string& path);

}  // namespace tutti
