// Reads and writes whole files.
#pragma once

#include <string>
#include <string_view>

namespace tutti {

// Replaces %h by the host's name, %p by the process id and %% by %.
std::string expandFileName(std::string_view pattern);

// What to do with a named pipe that no process has opened for writing.
enum class UnopenedPipe { waitForWriter, isEmpty };

// Returns the first `bytes` bytes of a file, or all of a shorter one, and throws if it cannot be read. It does not rely
// on the file's size, so it also works for a pipe, and ends for an endless device such as /dev/zero.
std::string readPrefix(const std::string& path, size_t bytes, UnopenedPipe pipe = UnopenedPipe::waitForWriter);

// Returns a whole file. It throws if the file cannot be read, or is longer than `maxBytes`.
std::string readFile(const std::string& path, size_t maxBytes);

// Replaces a file atomically, by renaming a temporary file over it: a reader sees either the old contents or the new,
// and a failure leaves the old. `waitsForDisk` adds an fsync, so that this also holds if the machine crashes. A pipe or
// a device is written to directly.
void replaceFile(const std::string& path, std::string_view contents, bool waitsForDisk = true);

}  // namespace tutti
