// The names and sizes of NCCL's element types.
#pragma once

#include <nccl.h>

#include <array>
#include <cstdint>

namespace tutti {

struct DataTypeInfo {
  const char* name;
  size_t bytes;
  bool isFloat;
};

// Indexed by ncclDataType_t.
inline constexpr std::array<DataTypeInfo, ncclNumTypes> kDataTypes = {{
    {"int8", 1, false},
    {"uint8", 1, false},
    {"int32", 4, false},
    {"uint32", 4, false},
    {"int64", 8, false},
    {"uint64", 8, false},
    {"float16", 2, true},
    {"float32", 4, true},
    {"float64", 8, true},
    {"bfloat16", 2, true},
    {"float8e4m3", 1, true},
    {"float8e5m2", 1, true},
}};

// Rounds `value` to the floating-point `type`, and returns its bit pattern in the low bytes of the result.
uint64_t encodeFloat(ncclDataType_t type, double value);

}  // namespace tutti
