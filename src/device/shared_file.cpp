#include "device/shared_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

namespace tutti {

SharedFile::SharedFile(const char* name, size_t bytes) : descriptor(memfd_create(name, MFD_CLOEXEC)) {
  const std::string action = fmt::format("make {} bytes of shared memory", bytes);
  if (!descriptor) throw systemError(action);
  // Growing a file past RLIMIT_FSIZE raises SIGXFSZ, which would kill the application, so the limit is checked first.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
    throw systemError(action + " (see ulimit -f)", EFBIG);
  struct stat status {};
  if (ftruncate(descriptor.get(), static_cast<off_t>(bytes)) != 0 || fstat(descriptor.get(), &status) != 0)
    throw systemError(action);
  connectInfo = {getpid(), descriptor.get(), status.st_dev, status.st_ino};
}

FileDescriptor openSharedFile(const SharedFile::ConnectInfo& connectInfo) {
  const std::string path = fmt::format("/proc/{}/fd/{}", connectInfo.pid, connectInfo.descriptor);
  FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!file && errno != ENOENT) throw systemError("open shared memory at " + path + " (ranks must run as one user)");
  // If the creator has closed the file, the descriptor number may now be that of another file. The inode tells them
  // apart.
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0 || status.st_dev != connectInfo.fileSystem ||
      status.st_ino != connectInfo.inode) {
    throw Error(ncclRemoteError, fmt::format("Process {} has exited, or has ended its communicator.", connectInfo.pid));
  }
  return file;
}

}  // namespace tutti
