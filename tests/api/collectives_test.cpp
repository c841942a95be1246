// The results of the collectives, with the algorithm and protocol left to the library.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

class Collectives : public testing::TestWithParam<int> {
 protected:
  const int ranks = GetParam();
  Team team{ranks};
};

INSTANTIATE_TEST_SUITE_P(Ranks, Collectives, testing::Range(1, kMaxRanks + 1), testing::PrintToStringParamName());

TEST_P(Collectives, AreExactForEveryTypeAndOperatorInAndOutOfPlace) {
  Calls calls;
  for (const Kind kind : kCollectives) {
    for (const ncclDataType_t type : kTypes) {
      for (const ncclRedOp_t op : kOps) {
        if (!reduces(kind) && op != ncclSum) continue;
        const int root = (type + calls.size() / 2) % ranks;
        for (const bool inPlace : {false, true}) calls.push_back({kind, 331, type, op, root, inPlace});
      }
    }
  }
  team.runEach(calls);
}

TEST_P(Collectives, TakeAnyCountAtAnyElementAlignedPointer) {
  Calls calls;
  for (const Kind kind : kCollectives) {
    for (const size_t count : {0, 1, ranks - 1, ranks + 1, 17, 127, 1024, 4099, 20011}) {
      for (const ncclDataType_t type : {ncclUint8, ncclFloat16, ncclFloat32, ncclInt64}) {
        const uint64_t choice = hash({calls.size()});
        const int root = (choice >> 8) % ranks;
        const bool inPlace = choice % 2 == 0;
        const bool unaligned = choice % 3 != 0;
        calls.push_back({kind, count, type, ncclSum, root, inPlace, unaligned});
      }
    }
  }
  team.runEach(calls);
}

TEST_P(Collectives, ServeEveryRootAndIgnoreTheBufferThatOnlyTheRootNeeds) {
  Calls calls;
  for (const Kind kind : {Kind::Reduce, Kind::Broadcast, Kind::Bcast}) {
    for (int root = 0; root < ranks; ++root) {
      calls.push_back({.kind = kind, .count = 7, .root = root});
      calls.push_back({.kind = kind, .count = 30011, .root = root, .nullIfUnused = true});
    }
  }
  team.runEach(calls);
}

TEST(LargeCollectives, AreExactAtManyMegabytes) {
  Team team(3);
  Calls calls = oneOfEach(team.size(), 6'000'000);
  calls.push_back({.count = 10'000'019, .inPlace = true, .unaligned = true});
  team.runEach(calls);
}

TEST(EmptyCollectives, WaitForNoPeerAndNeedNoBuffer) {
  Team team(2);
  for (const Rank& rank : team) {
    for (const Kind kind : kCollectives) runEach(rank, {{.kind = kind, .count = 0}});
    EXPECT_EQ(ncclAllReduce(nullptr, nullptr, 0, ncclFloat32, ncclSum, rank.comm, rank.stream()), ncclSuccess);
  }
  team.runEach({Call{}});
}

// Each rank's result of an AllReduce over its entry of `inputs`.
std::vector<Bytes> allReduce(Team& team, ncclDataType_t type, ncclRedOp_t op, const std::vector<Bytes>& inputs,
                             bool unaligned = false) {
  std::vector<Bytes> results(team.size());
  team.run([&](Rank& rank) {
    const Bytes& input = inputs[rank.index];
    const size_t size = formatOf(type).size;
    const Buffer send(*rank.workspace, input, unaligned ? rank.index * size : 0);
    const Buffer recv(*rank.workspace, Bytes(input.size(), kPoison), unaligned ? size : 0);
    REQUIRE(ncclAllReduce(send.data(), recv.data(), input.size() / size, type, op, rank.comm, rank.stream()));
    results[rank.index] = recv.read();
    EXPECT_TRUE(send.read() == input);
  });
  return results;
}

void expectRepeatableSum(Team& team, ncclDataType_t type, size_t count) {
  SCOPED_TRACE(concat(count, ' ', formatOf(type).name));
  std::mt19937_64 random(count);
  std::vector<Bytes> inputs;
  std::vector<double> exact(count);
  for (int rank = 0; rank < team.size(); ++rank) {
    std::vector<double> values(count);
    for (double& value : values) value = std::uniform_real_distribution(-1.0, 1.0)(random);
    inputs.push_back(encodeAll(type, values));
    values = decodeAll(type, inputs.back());
    std::transform(values.begin(), values.end(), exact.begin(), exact.begin(), std::plus());
  }

  const std::vector<Bytes> first = allReduce(team, type, ncclSum, inputs);
  EXPECT_TRUE(first == std::vector(team.size(), first[0])) << "the ranks differ";
  EXPECT_TRUE(first == allReduce(team, type, ncclSum, inputs)) << "a second run differs";
  EXPECT_TRUE(first == allReduce(team, type, ncclSum, inputs, true)) << "a run with other alignments differs";

  // Each of the N - 1 additions, ours and the library's, rounds a partial sum of at most N.
  const double bound = team.size() * (team.size() - 1) * std::ldexp(1.0, -formatOf(type).fractionBits);
  const std::vector<double> sums = decodeAll(type, first[0]);
  EXPECT_TRUE(std::equal(sums.begin(), sums.end(), exact.begin(),
                         [&](double sum, double expected) { return std::abs(sum - expected) <= bound; }));
}

TEST(RandomFloats, SumToTheSameBitsOnEveryRankAndRun) {
  for (const char* algorithm : {"Ring", "Tree"}) {
    SCOPED_TRACE(algorithm);
    const Variable algo("NCCL_ALGO", algorithm);
    const Variable nodes("TUTTI_TREE_NODES", "5");
    Team team(5);
    for (const ncclDataType_t type : {ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64}) {
      expectRepeatableSum(team, type, 3001);
    }
    expectRepeatableSum(team, ncclFloat32, 150'001);
  }
}

// Two ranks, so that one operation and one rounding decide each element.
class FloatArithmetic : public testing::Test {
 protected:
  // Every pair of `values` meets, in both orders. A NaN of any sign and payload counts as a NaN.
  void expectAllPairs(ncclDataType_t type, ncclRedOp_t op, const std::vector<double>& values,
                      const std::function<double(double, double)>& reference) {
    std::vector<double> left;
    std::vector<double> right;
    for (const double value : values) {
      left.insert(left.end(), values.size(), value);
      right.insert(right.end(), values.begin(), values.end());
    }
    const std::vector<Bytes> results = allReduce(team_, type, op, {encodeAll(type, left), encodeAll(type, right)});
    EXPECT_TRUE(results[0] == results[1]);
    const std::vector<double> actual = decodeAll(type, results[0]);
    for (size_t i = 0; i < actual.size(); ++i) {
      const double expected = decode(type, encode(type, reference(left[i], right[i])));
      ASSERT_TRUE(actual[i] == expected || (std::isnan(actual[i]) && std::isnan(expected)))
          << formatOf(type).name << " operator " << op << " of " << left[i] << " and " << right[i] << " gave "
          << actual[i] << ", not " << expected;
    }
  }

  static std::vector<double> finiteValues(ncclDataType_t type, const std::function<uint64_t(uint64_t)>& bits) {
    std::vector<double> values;
    for (uint64_t i = 0; i < 256; ++i) {
      if (const double value = decode(type, bits(i)); std::isfinite(value)) values.push_back(value);
    }
    return values;
  }

 private:
  Team team_{2};
};

TEST_F(FloatArithmetic, EightBitResultsRoundToEvenAndSaturate) {
  for (const ncclDataType_t type : {ncclFloat8e4m3, ncclFloat8e5m2}) {
    const std::vector<double> values = finiteValues(type, std::identity());
    expectAllPairs(type, ncclSum, values, std::plus());
    expectAllPairs(type, ncclProd, values, std::multiplies());
  }
}

TEST_F(FloatArithmetic, SixteenBitResultsRoundToEvenAndOverflowToInfinity) {
  for (const ncclDataType_t type : {ncclFloat16, ncclBfloat16}) {
    const std::vector<double> values = finiteValues(type, [](uint64_t i) { return hash({i}); });
    expectAllPairs(type, ncclSum, values, std::plus());
    expectAllPairs(type, ncclProd, values, std::multiplies());
  }
}

TEST_F(FloatArithmetic, MinAndMaxIgnoreANanWhileSumKeepsIt) {
  const std::vector<double> values{NAN, -3, -0.5, 0, 1, 2, 6, NAN, 12};
  for (const ncclDataType_t type : kTypes) {
    if (!formatOf(type).isFloat()) continue;
    expectAllPairs(type, ncclMin, values, [](double a, double b) { return std::fmin(a, b); });
    expectAllPairs(type, ncclMax, values, [](double a, double b) { return std::fmax(a, b); });
    expectAllPairs(type, ncclSum, values, std::plus());
  }
}

}  // namespace
}  // namespace test
