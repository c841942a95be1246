// The entry points that read variables. A handle is the address of the variable's row in the settings table.
#include <tutti.h>

#include <cstring>
#include <utility>

#include "api/entry.h"
#include "base/per_thread.h"
#include "base/settings/names.h"
#include "base/settings/settings.h"
#include "base/settings/sources.h"
#include "base/text.h"
#include "base/wire.h"

using namespace tutti;

namespace {

// The value of a number that is unset and has no fixed default.
constexpr int64_t kUnsetNumber = -2;

size_t rowOfKey(const char* key) {
  if (const std::optional<size_t> row = rowNamed(notNull(key, "key"))) return *row;
  throw Error(ncclInvalidArgument, fmt::format("\"{:.80}\" is not a variable that Tutti reads.", key));
}

ncclParamHandle_t handleOfRow(size_t row) {
  return reinterpret_cast<ncclParamHandle_t>(const_cast<SettingRow*>(&kSettingRows[row]));
}

size_t rowOfHandle(ncclParamHandle_t handle) {
  for (size_t row = 0; row < kSettingRows.size(); ++row) {
    if (handleOfRow(row) == handle) return row;
  }
  throw Error(ncclInvalidArgument, "handle did not come from ncclParamBind.");
}

std::string valueOfRow(size_t row) { return Settings::fromEnvironment().spelling(row); }

int64_t numberOfRow(size_t row) {
  if (kSettingRows[row].type != SettingType::integer)
    throw Error(ncclInvalidArgument, fmt::format("{} is a text, and no number.", kSettingRows[row].name));
  return parseInteger(valueOfRow(row)).value_or(kUnsetNumber);
}

template <class Integer>
ncclResult_t getNumber(ncclParamHandle_t handle, Integer* value, const char* function = __builtin_FUNCTION()) {
  const auto get = [&] {
    const size_t row = rowOfHandle(handle);
    const int64_t number = numberOfRow(row);
    if (!std::in_range<Integer>(number))
      throw Error(ncclInvalidArgument, fmt::format("{} is {}, which does not fit.", kSettingRows[row].name, number));
    *notNull(value, "value") = static_cast<Integer>(number);
  };
  return entry(get, function);
}

std::vector<size_t> listedRows(const Settings& settings) {
  std::vector<size_t> rows;
  for (size_t row = 0; row < kSettingRows.size(); ++row) {
    if (kSettingRows[row].scope != SettingScope::unused || settings.enabled("NCCL_PARAM_DUMP_ALL")) rows.push_back(row);
  }
  return rows;
}

// What the calling thread was last given, by each function that gives a pointer.
struct LastAnswers {
  std::string ofHandle;
  std::string ofKey;
  std::vector<const char*> keys;
};

}  // namespace

ncclResult_t pncclParamBind(ncclParamHandle_t* handle, const char* key) {
  return entry([&] { *notNull(handle, "handle") = handleOfRow(rowOfKey(key)); });
}
TUTTI_EXPORT(ncclParamBind);

ncclResult_t pncclParamGetI8(ncclParamHandle_t handle, int8_t* value) { return getNumber(handle, value); }
TUTTI_EXPORT(ncclParamGetI8);

ncclResult_t pncclParamGetI16(ncclParamHandle_t handle, int16_t* value) { return getNumber(handle, value); }
TUTTI_EXPORT(ncclParamGetI16);

ncclResult_t pncclParamGetI32(ncclParamHandle_t handle, int32_t* value) { return getNumber(handle, value); }
TUTTI_EXPORT(ncclParamGetI32);

ncclResult_t pncclParamGetI64(ncclParamHandle_t handle, int64_t* value) { return getNumber(handle, value); }
TUTTI_EXPORT(ncclParamGetI64);

ncclResult_t pncclParamGetU8(ncclParamHandle_t handle, uint8_t* value) { return getNumber(handle, value); }
TUTTI_EXPORT(ncclParamGetU8);

ncclResult_t pncclParamGetU16(ncclParamHandle_t handle, uint16_t* value) { return getNumber(handle, value); }
TUTTI_EXPORT(ncclParamGetU16);

ncclResult_t pncclParamGetU32(ncclParamHandle_t handle, uint32_t* value) { return getNumber(handle, value); }
TUTTI_EXPORT(ncclParamGetU32);

ncclResult_t pncclParamGetU64(ncclParamHandle_t handle, uint64_t* value) { return getNumber(handle, value); }
TUTTI_EXPORT(ncclParamGetU64);

ncclResult_t pncclParamGet(ncclParamHandle_t handle, void* value, int maxLength, int* length) {
  return entry([&] {
    const size_t row = rowOfHandle(handle);
    const bool isText = kSettingRows[row].type == SettingType::text;
    const std::string bytes = isText ? valueOfRow(row) : toBytes(numberOfRow(row));
    *notNull(length, "length") = static_cast<int>(bytes.size());
    if (maxLength < *length)
      throw Error(ncclInvalidArgument, fmt::format("maxLength is {}, but the value has {} bytes.", maxLength, *length));
    std::memcpy(notNull(value, "value"), bytes.c_str(), bytes.size() + (isText && maxLength > *length ? 1 : 0));
  });
}
TUTTI_EXPORT(ncclParamGet);

ncclResult_t pncclParamGetStr(ncclParamHandle_t handle, const char** value) {
  return entry([&] {
    notNull(value, "value");
    *value = (perThread<LastAnswers>().ofHandle = valueOfRow(rowOfHandle(handle))).c_str();
  });
}
TUTTI_EXPORT(ncclParamGetStr);

ncclResult_t pncclParamGetParameter(const char* key, const char** value, int* length) {
  return entry([&] {
    const std::string& text = perThread<LastAnswers>().ofKey = valueOfRow(rowOfKey(key));
    *notNull(value, "value") = text.c_str();
    *notNull(length, "length") = static_cast<int>(text.size());
  });
}
TUTTI_EXPORT(ncclParamGetParameter);

ncclResult_t pncclParamGetAllParameterKeys(const char*** keys, int* count) {
  return entry([&] {
    std::vector<const char*>& names = perThread<LastAnswers>().keys = {};
    for (const size_t row : listedRows(Settings::fromEnvironment())) names.push_back(kSettingRows[row].name.data());
    *notNull(keys, "keys") = names.data();
    *notNull(count, "count") = static_cast<int>(names.size());
  });
}
TUTTI_EXPORT(ncclParamGetAllParameterKeys);

void pncclParamDumpAll() {
  entry([] {
    const Settings settings = Settings::fromEnvironment();
    for (const size_t row : listedRows(settings))
      fmt::print("{}={}\n    {}\n", kSettingRows[row].name, printable(settings.spelling(row)), kSettingRows[row].help);
    std::fflush(stdout);
  });
}
TUTTI_EXPORT(ncclParamDumpAll);

ncclResult_t tuttiSetThreadVariable(const char* name, const char* value) {
  return entry([&] {
    const SettingRow& row = kSettingRows[rowOfKey(name)];
    if (row.scope == SettingScope::logging || row.name == "NCCL_CONF_FILE")
      throw Error(ncclInvalidArgument,
                  fmt::format("{} is for the whole process. Set it in the environment.", row.name));
    SettingSources::setForThread(std::string(row.name), value);
  });
}
