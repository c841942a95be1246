// A queue of tasks that run in order on a background thread, with `device` current. The first task starts the thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "device/device.h"

namespace tutti {

// An exception from a task is logged as a warning. Destroying the queue waits for the running task and drops the rest.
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
