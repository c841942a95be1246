// The SHM transport's segments, which are host memory in a file that both ranks map.
#include "base/wire.h"
#include "device/shared_file.h"
#include "transport/segment.h"

namespace tutti {
namespace {

Memory mapFile(const Device& device, const Placement& placement, const FileDescriptor& file, size_t bytes) {
  const auto mapping = std::make_shared<Mapping>(bytes, file);
  placement.prefer(mapping->data(), bytes);
  // A forked child would otherwise keep the memory after both ranks have ended.
  madvise(mapping->data(), bytes, MADV_DONTFORK);
  return device.pin({mapping, mapping->data()}, bytes);
}

}  // namespace

Segment makeShmSegment(const Device& device, const Placement& placement, size_t bytes) {
  const auto file = std::make_shared<SharedFile>("tutti-link", bytes);
  return {mapFile(device, placement, file->descriptor, bytes), toBytes(file->connectInfo), file};
}

Memory openShmSegment(const Device& device, const std::string& connectInfo, size_t bytes) {
  return mapFile(device, {}, openSharedFile(fromBytes<SharedFile::ConnectInfo>(connectInfo)), bytes);
}

}  // namespace tutti
