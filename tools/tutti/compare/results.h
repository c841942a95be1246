// Measured times, whichever program took them, and the files in which `tutti compare` keeps them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::cli {

inline constexpr char kTutti[] = "Tutti";
inline constexpr char kNccl[] = "NCCL";
// Stands for a library in the samples of the plain copies.
inline constexpr char kCopies[] = "Copies";

// What was measured, less the size. Times are comparable if their cases are equal.
struct Case {
  std::string collective;  // Empty if an old log does not tell.
  std::string type;
  std::string op = "none";
  int root = -1;
  int ranks = 0;
  bool graph = false;
  bool inPlace = false;
  std::string unaligned;  // "pointer", "count" or nothing.

  bool operator==(const Case&) const = default;
  // Such as "all_reduce, float, sum, in a graph".
  std::string title() const;
};

// One library at one size.
struct Sample {
  Case what;
  std::string library;
  std::string settings;  // Those that --vary or `tutti tune` chose, as "NAME=value NAME=value".
  uint64_t bytes = 0;
  std::vector<double> times;  // Microseconds an operation, for each repeat. Never empty, and all positive.
  double busBandwidth = 0;    // GB/s
  std::optional<uint64_t> wrong;
  std::string algorithm;  // These two are known only of Tutti.
  std::string protocol;
  int64_t operations = 0;  // In one timed loop.
  int channels = 0;        // These two also only of Tutti.
  std::optional<double> modelledMicros;

  bool isRight() const { return wrong.value_or(0) == 0; }
  // The median.
  double time() const;
};

struct LibraryRecord {
  std::string name;
  std::string title;
  std::string path;
  // Only of a library that had its processes to itself.
  std::optional<double> initSeconds;
  std::optional<double> gpuBytesPerRank;
};

// Settings under which a library did not complete the sweep.
struct Refusal {
  std::string library;
  std::string settings;
  std::string reason;
};

struct Results {
  std::string startTime;
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::string placement;
  std::vector<std::string> devices;  // One for each rank.
  std::vector<LibraryRecord> libraries;
  std::vector<Sample> samples;
  std::vector<Refusal> refusals;
  bool finished = false;
};

// From what nccl-tests' files tell: a version code, a title such as "Tutti 0.1.0", and the path of a *_perf program.
LibraryRecord ncclOfVersion(int code);
LibraryRecord libraryTitled(const std::string& title, const std::string& path);
std::string collectiveOfProgram(std::string_view path);

double geometricMean(const std::vector<double>& values);

// tests/tools/sample_compare.json and sample_compare.csv show the formats and hold them still.
inline constexpr char kResultsFormat[] = "tutti-compare";
inline constexpr int kResultsVersion = 1;
std::string resultsAsJson(const Results& results);
std::string resultsAsCsv(const Results& results);

// These throw if the text is malformed. The JSON may also be nccl-tests', and the log is its standard output.
Results resultsOfJson(const std::string& text);
Results resultsOfCsv(std::string_view text);
Results resultsOfLog(std::string_view text);

}  // namespace tutti::cli
