// Where settings come from: the environment, then the user's nccl.conf, then the system's.
#pragma once

#include "base/settings/conf_file.h"

namespace tutti {

struct SettingSources {
  // Like confFile, it neither logs nor throws for a bad file.
  static SettingSources read(const std::string& systemFile = "/etc/nccl.conf");

  std::vector<Assignment> assignments;  // In order of precedence: for each name, the first one counts.
  std::vector<const ConfFile*> files;   // Those that were looked for.
  // The value of TUTTI_TOKEN. Its assignments only say "(hidden)", so nothing that lists settings can give it away.
  std::string token;
};

}  // namespace tutti
