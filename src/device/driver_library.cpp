#include "device/driver_library.h"

#include <dlfcn.h>

namespace tutti {

DriverLibrary::DriverLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {}

void* DriverLibrary::find(const char* function) const {
  return handle_ == nullptr ? nullptr : dlsym(handle_, function);
}

const DriverLibrary& cudaDriver() {
  static const DriverLibrary library("libcuda.so.1");
  return library;
}

const DriverLibrary& nvmlLibrary() {
  static const DriverLibrary library("libnvidia-ml.so.1");
  return library;
}

}  // namespace tutti
