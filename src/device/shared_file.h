// Shared host memory in an anonymous file (a memfd). Another process opens it through /proc/PID/fd of its creator, so
// it has no name in /dev/shm that could be left behind.
#pragma once

#include <sys/types.h>

#include "base/posix.h"

namespace tutti {

struct SharedFile {
  // What another process needs to open the file. It is plain data, so it can be copied into a message.
  struct ConnectInfo {
    int pid;
    int descriptor;
    dev_t fileSystem;
    ino_t inode;
  };

  // Creates a file of zeros, which takes memory only where it is touched. `name` is only a label that shows in /proc.
  SharedFile(const char* name, size_t bytes);

  FileDescriptor descriptor;
  ConnectInfo connectInfo;  // Valid for as long as this object lives.
};

// Throws ncclRemoteError if the creator has exited or has closed the file.
FileDescriptor openSharedFile(const SharedFile::ConnectInfo& connectInfo);

}  // namespace tutti
