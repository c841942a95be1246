// Small tasks that run in order on a thread of their own, which is made when the first one comes.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "device/device.h"

namespace tutti {

// A task that throws is logged. Those that have not begun by the end are dropped.
class TaskQueue {
 public:
  TaskQueue(const char* threadName, const Device& device) : threadName_(threadName), device_(device) {}

  void add(std::function<void()> task);

 private:
  std::function<void()> awaitTask(const std::stop_token& stop);
  void serve(const std::stop_token& stop);

  const char* threadName_;
  const Device& device_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> tasks_;
  std::jthread thread_;
};

}  // namespace tutti
