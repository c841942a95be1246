#include "trace/trace_file.h"

#include <fcntl.h>

#include <chrono>
#include <cinttypes>
#include <cstdio>

namespace tutti {
namespace {

// Byte-range locks on the first two bytes of the file coordinate the processes.
constexpr int kPresence = 0;  // Every process that has the trace open holds a read lock on this byte.
// A process holds a write lock on this byte while it changes the file.
constexpr int kWriting = 1;

constexpr std::string_view kOpening = R"([{"ph":"M","name":"tutti-trace","pid":0,"args":{"version":1,)";
constexpr std::string_view kClosing = "\n]\n";

}  // namespace

class TraceFile::WriteLock {
 public:
  explicit WriteLock(const TraceFile& file) : file_(file) {
    if (!file_.lock(F_WRLCK, kWriting, true)) throw systemError("lock " + file_.path_);
  }
  WriteLock(const WriteLock&) = delete;
  ~WriteLock() { file_.lock(F_UNLCK, kWriting, false); }

 private:
  const TraceFile& file_;
};

TraceFile::TraceFile(std::string path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (!file_) throw systemError("open " + path_);
  const WriteLock writeLock(*this);
  const bool isTrace = readHeader();
  if (!isTrace && lseek(file_.get(), 0, SEEK_END) != 0)
    throw Error(ncclInvalidUsage, fmt::format("{} is not a trace, so it is left as it is.", path_));
  // The write lock on kPresence succeeds only if no other process has the trace open, so the trace is an old one.
  if (lock(F_WRLCK, kPresence, false) || !isTrace) {
    origin_ = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    writers_ = 0;
    if (ftruncate(file_.get(), 0) != 0) throw systemError("write " + path_);
    writeAt(0, header().append(kClosing));
  }
  lock(F_RDLCK, kPresence, true);
}

bool TraceFile::lock(short kind, int byte, bool waits) const {
  const struct flock range = {.l_type = kind, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  while (fcntl(file_.get(), waits ? F_SETLKW : F_SETLK, &range) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

void TraceFile::writeAt(off_t offset, std::string_view text) const {
  while (!text.empty()) {
    const ssize_t count = pwrite(file_.get(), text.data(), text.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw systemError("write " + path_);
    text.remove_prefix(count);
    offset += count;
  }
}

// The numbers are padded to a fixed width, so that the header can be rewritten in place.
std::string TraceFile::header() const {
  return fmt::format(R"({}"origin":"{:019}","writers":{:10}}}}})", kOpening, origin_, writers_);
}

bool TraceFile::readHeader() {
  std::string text = header();
  return pread(file_.get(), text.data(), text.size(), 0) == std::ssize(text) && text.starts_with(kOpening) &&
         std::sscanf(&text[kOpening.size()], R"("origin":"%19)" SCNd64 R"(","writers":%9d)", &origin_, &writers_) == 2;
}

int TraceFile::nextWriterId() {
  const WriteLock writeLock(*this);
  if (!readHeader()) throw Error(ncclSystemError, fmt::format("Something else has overwritten {}.", path_));
  ++writers_;
  writeAt(0, header());
  return writers_;
}

void TraceFile::append(std::string_view events) {
  const WriteLock writeLock(*this);
  const off_t end = lseek(file_.get(), -std::ssize(kClosing), SEEK_END);
  try {
    writeAt(end, events);
    writeAt(end + std::ssize(events), kClosing);
  } catch (const Error&) {
    // After a failure such as a full disk, the partial events are cut off, so that the file is valid JSON again.
    if (ftruncate(file_.get(), end) == 0) writeAt(end, kClosing);
    throw;
  }
}

}  // namespace tutti
