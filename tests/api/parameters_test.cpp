// The ncclParam functions.
#include <gtest/gtest.h>
#include <tutti.h>

#include <algorithm>
#include <future>

#include "support/check.h"
#include "support/environment.h"

namespace test {
namespace {

ncclParamHandle_t parameter(const char* key) {
  ncclParamHandle_t handle = nullptr;
  REQUIRE(ncclParamBind(&handle, key));
  return handle;
}

bool isListed(std::string_view key) {
  const char** keys = nullptr;
  int count = 0;
  REQUIRE(ncclParamGetAllParameterKeys(&keys, &count));
  return std::count(keys, keys + count, key) == 1;
}

TEST(Parameters, GiveANumberInEachTypeThatHoldsIt) {
  ncclParamHandle_t handle = parameter("NCCL_IB_TIMEOUT");
  int8_t narrow = 0;
  REQUIRE(ncclParamGetI8(handle, &narrow));
  EXPECT_EQ(narrow, 20);

  const Variable large("NCCL_IB_TIMEOUT", "0x100");
  uint16_t wide = 0;
  REQUIRE(ncclParamGetU16(handle, &wide));
  EXPECT_EQ(wide, 256);
  expectError(ncclInvalidArgument, "256, which does not fit", [&] { return ncclParamGetI8(handle, &narrow); });
  expectError(ncclInvalidArgument, "does not fit",
              [&] { return ncclParamGetU16(parameter("NCCL_IB_GID_INDEX"), &wide); });
  expectError(ncclInvalidArgument, "no number", [&] { return ncclParamGetU16(parameter("NCCL_ALGO"), &wide); });
}

TEST(Parameters, GiveATextAndSayHowMuchRoomItNeeds) {
  const Variable algorithm("NCCL_ALGO", "Ring,Tree");
  const char* text = nullptr;
  int length = 0;
  REQUIRE(ncclParamGetStr(parameter("NCCL_ALGO"), &text));
  EXPECT_STREQ(text, "Ring,Tree");
  REQUIRE(ncclParamGetParameter("NCCL_ALGO", &text, &length));
  EXPECT_EQ(std::string(text, length), "Ring,Tree");

  std::string room(12, '#');
  length = 0;
  EXPECT_EQ(ncclParamGet(parameter("NCCL_ALGO"), room.data(), 8, &length), ncclInvalidArgument);
  EXPECT_EQ(length, 9);
  REQUIRE(ncclParamGet(parameter("NCCL_ALGO"), room.data(), length, &length));
  EXPECT_EQ(room, "Ring,Tree###");
}

TEST(Parameters, AThreadsOwnValueComesFirstAndIsHiddenFromOthers) {
  const Variable algorithm("NCCL_ALGO", "Ring");
  const auto value = [] {
    const char* text = nullptr;
    REQUIRE(ncclParamGetStr(parameter("NCCL_ALGO"), &text));
    return std::string(text);
  };
  REQUIRE(tuttiSetThreadVariable("NCCL_ALGO", "Tree"));
  EXPECT_EQ(value(), "Tree");
  EXPECT_EQ(std::async(std::launch::async, value).get(), "Ring");
  REQUIRE(tuttiSetThreadVariable("NCCL_ALGO", nullptr));
  EXPECT_EQ(value(), "Ring");
  expectError(ncclInvalidArgument, "whole process", [] { return tuttiSetThreadVariable("NCCL_DEBUG", "INFO"); });
}

TEST(Parameters, RefuseUnknownKeysAndHandles) {
  ncclParamHandle_t handle = nullptr;
  const char* text = nullptr;
  expectError(ncclInvalidArgument, "NCCL_NOTHING", [&] { return ncclParamBind(&handle, "NCCL_NOTHING"); });
  expectError(ncclInvalidArgument, "ncclParamBind", [&] { return ncclParamGetStr(handle, &text); });
}

TEST(Parameters, ListThoseWithoutEffectOnlyWhenAsked) {
  EXPECT_TRUE(isListed("NCCL_ALGO"));
  EXPECT_FALSE(isListed("NCCL_NVLS_ENABLE"));
  const Variable all("NCCL_PARAM_DUMP_ALL", "1");
  EXPECT_TRUE(isListed("NCCL_NVLS_ENABLE"));
}

TEST(Parameters, KeepTheTokenOutOfTheDump) {
  const Variable token("TUTTI_TOKEN", "swordfish");
  testing::internal::CaptureStdout();
  ncclParamDumpAll();
  const std::string dump = testing::internal::GetCapturedStdout();
  expectLine(dump, "^NCCL_IB_TIMEOUT=20$");
  EXPECT_EQ(countLines(dump, "swordfish"), 0);
}

}  // namespace
}  // namespace test
