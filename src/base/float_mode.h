// Keeps the caller's floating-point mode out of the library.
#pragma once

#include <cfenv>

namespace tutti {

// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing. A caller may have chosen
// otherwise, as by loading a library built with -ffast-math, and its rank's sums and plans would then differ from the
// others'. The threads that it starts meanwhile inherit the default mode.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&callers_);
    fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { fesetmode(&callers_); }

 private:
  femode_t callers_{};
};

}  // namespace tutti
