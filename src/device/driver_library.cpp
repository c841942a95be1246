#include "device/driver_library.h"

#include <dlfcn.h>

#include "base/fork.h"

namespace tutti {

DriverLibrary::DriverLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {}

void* DriverLibrary::find(const char* function) const {
  return handle_ == nullptr ? nullptr : dlsym(handle_, function);
}

const DriverLibrary& cudaDriver() {
  struct Cuda {
    DriverLibrary library{"libcuda.so.1"};
  };
  return processWide<Cuda>().library;
}

const DriverLibrary& nvmlLibrary() {
  struct Nvml {
    DriverLibrary library{"libnvidia-ml.so.1"};
  };
  return processWide<Nvml>().library;
}

}  // namespace tutti
