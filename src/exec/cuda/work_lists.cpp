#include "exec/cuda/work_lists.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace tutti {
namespace {

constexpr size_t kLeastWorksInPage = 4096;

template <class Visit>
void forEachBlockOf(const Work& work, Visit visit) {
  for (int block = work.firstBlock; block < work.firstBlock + work.blocks; ++block) visit(block);
}

}  // namespace

const StoredWorks& WorkLists::store(std::span<const Work> works) {
  std::array<uint32_t, kMaxChannels + 1> places{};
  for (const Work& work : works) forEachBlockOf(work, [&](int block) { ++places[block + 1]; });
  std::partial_sum(places.begin(), places.end(), places.begin());
  std::ranges::copy(places, stored_.firstOfBlock);

  const size_t length = places.back();
  if (current_ == nullptr || used_ + length > current_->capacity) {
    current_ = &findFreePage(std::max(std::bit_ceil(length), kLeastWorksInPage));
    used_ = 0;
  }
  Work* const list = reinterpret_cast<Work*>(current_->host.get()) + used_;
  for (const Work& work : works) forEachBlockOf(work, [&](int block) { list[places[block]++] = work; });
  stored_.works = reinterpret_cast<const Work*>(current_->mapped.get()) + used_;
  used_ += length;
  return stored_;
}

WorkLists::Page& WorkLists::findFreePage(size_t capacity) {
  const SetupScope scope(device_.info().ordinal);
  for (Page& page : pages_) {
    if (page.capacity >= capacity && page.mapped.use_count() == 1 &&
        cudaEventQuery(page.lastLaunch.get()) == cudaSuccess)
      return page;
  }
  const Memory host = allocateHostMemory(capacity * sizeof(Work));
  return pages_.emplace_back(Page{host, device_.pin(host, capacity * sizeof(Work)), capacity, makeEvent()});
}

// A communicator's kernels run one after another, so the event also stands for the earlier ones.
void WorkLists::noteLaunch(cudaStream_t stream) {
  checkCuda(cudaEventRecord(current_->lastLaunch.get(), stream), "record an event");
}

}  // namespace tutti
