// Thread-local objects that remain usable from the application's exit handlers.
#pragma once

#include <pthread.h>

namespace tutti {

// Returns this thread's T. A plain thread_local object is destroyed before the exit handlers run, so this one belongs
// to a pthread key instead. The key's destructor runs when a thread ends, but not at process exit. If a later
// destructor of the ending thread calls Tutti, the object is created again, and pthreads destroys that one too.
template <class T>
T& perThread() {
  static thread_local T* instance = nullptr;
  if (instance != nullptr) return *instance;
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* object) {
      instance = nullptr;
      delete static_cast<T*>(object);
    });
    return made;
  }();
  instance = new T;
  pthread_setspecific(key, instance);
  return *instance;
}

}  // namespace tutti
