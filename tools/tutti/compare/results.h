// The measured results of a run, whichever program made it, with the readers and writers of their file formats.
//
// A case is what was measured, apart from the size: the collective, the type, the ranks and so on. A sample is the
// times of one library in one case at one size.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::cli {

inline constexpr char kTutti[] = "Tutti";
inline constexpr char kNccl[] = "NCCL";
// The name of a library whose times were predicted ends so.
inline constexpr std::string_view kModelledMark = " (modelled)";
// Samples of plain memory copies (--copies) have this as their library.
inline constexpr char kCopies[] = "Copies";

// Times at the same size can be compared if their cases are equal.
struct Case {
  std::string collective;  // Empty if an old nccl-tests log does not name it.
  std::string type;
  std::string op = "none";
  int root = -1;
  int ranks = 0;
  bool graph = false;
  bool inPlace = false;
  std::string unaligned;  // "pointer", "count" or nothing.
  int groups = 1;         // Of `ranks` each, which ran side by side. Only nccl-tests' files can have several.

  void divide(int allRanks, size_t intoGroups);
  bool operator==(const Case&) const = default;
  // Such as "all_reduce, float, sum, in a graph".
  std::string title() const;
};

// The measurement of one library in one case at one size.
struct Sample {
  Case what;
  std::string library;
  std::string settings;  // Those that --vary or `tutti tune` chose, as "NAME=value NAME=value".
  uint64_t bytes = 0;
  std::vector<double> times;  // Microseconds per operation in each repeat. Never empty, and all positive.
  double busBandwidth = 0;    // GB/s
  std::optional<uint64_t> wrong;
  std::string algorithm;  // The algorithm and the protocol are known only for Tutti.
  std::string protocol;
  int64_t operations = 0;  // The number of operations in one timed loop.
  int blocks = 0;          // The thread blocks of a rank's kernel. They are known only in a graph.
  int channels = 0;        // The channels and the modelled time are known only for Tutti.
  std::optional<double> modelledMicros;
  // Only of a simulation: what held the call up, and the share of the time for which each kind of link was busy.
  std::string bottleneck;
  std::vector<std::pair<std::string, double>> loads;

  bool isRight() const { return wrong.value_or(0) == 0; }
  // The median of `times`.
  double time() const;
  double leastTime() const;
  double greatestTime() const;
  // Whether the repeats bear out that it takes over `factor` times as long as `other`. Noise only ever adds time, so it
  // is the best repeat that must. If there is but one, it must also be slower than all of the other's.
  bool isSurelySlowerThan(const Sample& other, double factor) const;
};

struct LibraryRecord {
  std::string name;
  std::string title;
  std::string path;
  // These are measured only for a library that ran alone in its processes.
  std::optional<double> initSeconds;
  std::optional<double> gpuBytesPerRank;
};

// A sweep that a library did not complete, with the settings and the cause.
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
  bool saysWhetherFinished = true;  // A CSV file of release 0.1.0 does not.
  int hosts = 0;                    // Zero unless a log names them.

  bool isModelled() const { return !samples.empty() && samples[0].library.ends_with(kModelledMark); }
};

// These interpret what nccl-tests' files record: a version code, a title such as "Tutti 0.1.0", and the path of a
// *_perf program.
LibraryRecord ncclOfVersion(int code);
LibraryRecord libraryTitled(const std::string& title, const std::string& path);
std::string collectiveOfProgram(std::string_view path);

double geometricMean(const std::vector<double>& values);

// Tests compare the written formats with tests/tools/sample_compare.json and sample_compare.csv.
inline constexpr char kResultsFormat[] = "tutti-compare";
inline constexpr int kResultsVersion = 1;
std::string resultsAsJson(const Results& results);
std::string resultsAsCsv(const Results& results);

// The readers throw if the text is malformed. resultsOfJson also reads nccl-tests' JSON, and resultsOfLog reads the
// standard output of nccl-tests.
Results resultsOfJson(const std::string& text);
bool isCsv(std::string_view text);
Results resultsOfCsv(std::string_view text);
Results resultsOfLog(std::string_view text);

}  // namespace tutti::cli
