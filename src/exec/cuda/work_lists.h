// Says which block has a part in which works of a launch, and keeps the work lists of the launches that need one.
#pragma once

#include <deque>
#include <span>

#include "device/cuda.h"
#include "device/device.h"
#include "exec/cuda/kernel.h"

namespace tutti {

// Lists are cut one after another from *pages* of pinned memory. A page is used again once the last launch that read it
// has ended, and no graph holds it. The GPU must be the current device.
class WorkLists {
 public:
  explicit WorkLists(const Device& device) : device_(device) {}

  // The answer lasts until the next. If it has a list, one of the next two must follow the launch.
  const WorkIndex& index(std::span<const Work> works);
  void noteLaunch(cudaStream_t stream);
  // What a captured launch must keep for as long as its graph.
  Memory currentPage() const { return current_->mapped; }

 private:
  struct Page {
    Memory host;
    Memory mapped;
    size_t capacity;  // In works.
    CudaEvent lastLaunch;
  };

  void writeList(std::span<const Work> works);
  Page& findFreePage(size_t capacity);

  const Device& device_;
  WorkIndex index_{};
  std::deque<Page> pages_;
  Page* current_ = nullptr;
  size_t used_ = 0;  // Of the current page.
};

}  // namespace tutti
