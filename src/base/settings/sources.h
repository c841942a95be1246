// Collects assignments from the three sources of settings. In order of precedence they are the environment, the user's
// nccl.conf and the system's.
#pragma once

#include "base/settings/conf_file.h"

namespace tutti {

struct SettingSources {
  // A bad file is reported in `files`. It is neither logged nor thrown, because the log is configured from the result.
  static SettingSources read(const std::string& systemFile = "/etc/nccl.conf");
  // What the calling thread reads from now on begins with this assignment. Null takes it back.
  static void setForThread(const std::string& name, const char* value);

  std::vector<Assignment> assignments;  // In order of precedence: for each name, the first one counts.
  std::vector<const ConfFile*> files;   // Every file that was looked for, even if it is absent.
  // The value of TUTTI_TOKEN. In `assignments` it is replaced by "(hidden)", so that no listing of settings reveals it.
  std::string token;
};

}  // namespace tutti
