// Host memory in an anonymous file, which another process opens through the maker's entry in /proc.
#pragma once

#include <sys/types.h>

#include "base/posix.h"

namespace tutti {

struct SharedFile {
  // Plain data, for a message.
  struct ConnectInfo {
    int pid;
    int descriptor;
    dev_t fileSystem;
    ino_t inode;
  };

  // It reads as zeros, and takes memory only where it is touched. The name shows in /proc.
  SharedFile(const char* name, size_t bytes);

  FileDescriptor descriptor;
  ConnectInfo connectInfo;  // Good for as long as this lives.
};

FileDescriptor openSharedFile(const SharedFile::ConnectInfo& connectInfo);

}  // namespace tutti
