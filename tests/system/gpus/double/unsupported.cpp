// The calls that only tracing, networks and groups of several streams make. The double ends the process at them. They
// are defined without CUDA's headers, since their parameters do not matter.
#include <cstdio>
#include <cstdlib>

#define UNSUPPORTED(call)                                     \
  extern "C" int call() {                                     \
    std::fputs("CUDA double: it has no " #call "\n", stderr); \
    std::abort();                                             \
  }

// NOLINTBEGIN(bugprone-reserved-identifier)
UNSUPPORTED(__cudaGetKernel)
UNSUPPORTED(__cudaLaunchKernel)
UNSUPPORTED(__cudaPopCallConfiguration)
// NOLINTEND(bugprone-reserved-identifier)
UNSUPPORTED(cudaGraphAddHostNode)
UNSUPPORTED(cudaLaunchHostFunc)
UNSUPPORTED(cudaLaunchKernel)
UNSUPPORTED(cudaStreamUpdateCaptureDependencies)
UNSUPPORTED(cudaUserObjectRelease)
