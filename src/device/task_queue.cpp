#include "device/task_queue.h"

#include "base/log.h"
#include "base/process.h"

namespace tutti {

void TaskQueue::add(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  tasks_.push_back(std::move(task));
  added_.notify_one();
}

std::function<void()> TaskQueue::awaitTask(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  added_.wait(lock, stop, [&] { return !tasks_.empty(); });
  if (stop.stop_requested()) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void TaskQueue::serve(const std::stop_token& stop) {
  beginLibraryThread(threadName_);
  setLogDevice(device_.info().ordinal);
  while (const std::function<void()> task = awaitTask(stop)) {
    try {
      device_.adoptThread();
      task();
    } catch (...) {
      const Error error = currentError();
      logWarning(error.what(), error.where());
    }
  }
}

}  // namespace tutti
