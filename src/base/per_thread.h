// Thread-local objects that remain usable from the application's exit handlers.
#pragma once

#include <pthread.h>

#include "base/fork.h"

namespace tutti {

// Returns this thread's T. A plain thread_local object is destroyed before the exit handlers run, so this one belongs
// to a pthread key instead. The key's destructor runs when a thread ends, but not at process exit. If a later
// destructor of the ending thread calls Tutti, the object is created again, and pthreads destroys that one too.
template <class T>
T& perThread() {
  static thread_local T* instance = nullptr;
  if (instance != nullptr) return *instance;
  struct Key {
    Key() {
      pthread_key_create(&key, [](void* object) {
        instance = nullptr;
        delete static_cast<T*>(object);
      });
    }
    pthread_key_t key{};
  };
  instance = new T;
  pthread_setspecific(processWide<Key>().key, instance);
  return *instance;
}

}  // namespace tutti
