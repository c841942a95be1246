#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/posix.h"
#include "base/process.h"
#include "base/text.h"

namespace tutti {
namespace {

bool writeAll(const FileDescriptor& file, std::string_view contents) {
  while (file && !contents.empty()) {
    const ssize_t count = write(file.get(), contents.data(), contents.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) contents.remove_prefix(count);
  }
  return static_cast<bool>(file);
}

}  // namespace

std::string expandFileName(std::string_view pattern) {
  std::string name;
  while (!pattern.empty()) {
    const bool isEscape = consume(pattern, '%');
    if (!isEscape) {
      name += pattern.front();
      pattern.remove_prefix(1);
    } else if (consume(pattern, 'h')) {
      name += shortHostName();
    } else if (consume(pattern, 'p')) {
      name += std::to_string(getpid());
    } else {
      consume(pattern, '%');  // Both "%%" and a "%" before any other character give one "%".
      name += '%';
    }
  }
  return name;
}

std::string readPrefix(const std::string& path, size_t bytes, UnopenedPipe pipe) {
  // O_NONBLOCK keeps open() from waiting for a pipe's writer. It is cleared again, so that read() waits for data.
  const int nonBlocking = pipe == UnopenedPipe::isEmpty ? O_NONBLOCK : 0;
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | nonBlocking));
  if (!file || (nonBlocking != 0 && fcntl(file.get(), F_SETFL, 0) != 0)) throw systemError("open " + path);
  std::string contents;
  std::array<char, 16384> block{};
  while (contents.size() < bytes) {
    const ssize_t count = read(file.get(), block.data(), std::min(block.size(), bytes - contents.size()));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw systemError("read " + path);
    if (count > 0) contents.append(block.data(), count);
  }
  return contents;
}

std::string readFile(const std::string& path, size_t maxBytes) {
  std::string contents = readPrefix(path, maxBytes + 1);
  if (contents.size() <= maxBytes) return contents;
  throw Error(ncclInvalidUsage, fmt::format("{} is larger than the {} bytes that it may have.", path, maxBytes));
}

void replaceFile(const std::string& path, std::string_view contents, bool waitsForDisk) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    if (!writeAll(FileDescriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC)), contents))
      throw systemError("write " + path);
    return;
  }
  if (exists && access(path.c_str(), W_OK) != 0) throw systemError("write " + path);
  // If the path is a symbolic link, the file that it points to is replaced, and the link is kept.
  const std::string target = exists ? std::filesystem::canonical(path).string() : path;
  const std::string temporary = fmt::format("{}.{:x}.tmp", target, randomToken());
  const FileDescriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file && exists) fchmod(file.get(), old.st_mode);
  const bool isWritten = writeAll(file, contents) && (!waitsForDisk || fsync(file.get()) == 0);
  if (isWritten && rename(temporary.c_str(), target.c_str()) == 0) return;
  const int cause = errno;
  unlink(temporary.c_str());
  throw systemError("write " + path, cause);
}

}  // namespace tutti
