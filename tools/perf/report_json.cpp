// Writes nccl-tests' JSON file. A test compares its format with tests/tools/sample_report.json.
#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "common/provenance.h"
#include "perf/report.h"

namespace tutti::perf {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 3;

Json configOf(const Setup& setup) {
  Json devices = Json::array();
  for (const RankInfo& info : setup.ranks) {
    devices.push_back({{"rank", devices.size()},
                       {"pid", info.pid},
                       {"hostname", info.host.data()},
                       {"device", info.device.number},
                       {"bus_id", info.device.busId.data()},
                       {"name", info.device.name.data()}});
    if (setup.options.sweep.split.groups() > 1) devices.back()["group"] = info.group;
  }
  const Options& sweep = setup.options.sweep;
  return {{"collective", sweep.collective->name},
          {"procs", sweep.shape.processes},
          {"nthreads", sweep.shape.threads},
          {"ngpus", sweep.shape.ranksPerThread},
          {"minbytes", sweep.minBytes},
          {"maxbytes", sweep.maxBytes},
          {"stepbytes", sweep.stepBytes},
          {"stepfactor", sweep.stepFactor},
          {"warmup_iters", sweep.warmUps},
          {"iters", sweep.iterations},
          {"agg_iters", sweep.aggregated},
          {"run_cycles", setup.options.cycles},
          {"check", sweep.checks},
          {"average", static_cast<int>(sweep.average)},
          {"blocking", static_cast<int>(sweep.blocking)},
          {"cudagraph", sweep.graphReplays},
          {"unalign", sweep.unalignedElements},
          {"local_register", static_cast<int>(sweep.registration)},
          {"devices", devices}};
}

Json jsonOf(const Operation& operation, const Measurement& measurement) {
  Json json = {{"time", measurement.microseconds},
               {"alg_bw", operation.algorithmBandwidth(measurement.microseconds)},
               {"bus_bw", operation.busBandwidth(measurement.microseconds)},
               {"nwrong", measurement.wrong ? Json(*measurement.wrong) : Json()}};
  if (!measurement.iterationTimes.empty()) json["iteration_times"] = measurement.iterationTimes;
  return json;
}

class JsonReport final : public Report {
 public:
  explicit JsonReport(const Setup& setup) : iterations_(setup.options.sweep.iterations) {
    create(setup.options.jsonPath);
    document_ = {{"version", kFormatVersion},
                 {"start_time", cli::timeNow()},
                 {"args", setup.options.arguments},
                 {"env", cli::recordedEnvironment()},
                 {"nccl_version", setup.library.versionCode()},
                 {"library",
                  {{"name", setup.library.title()},
                   {"path", setup.library.path()},
                   {"backend", setup.placement.backend() == Backend::host ? "host" : "cuda"},
                   {"shares_gpus", setup.placement.sharesGpus()}}},
                 {"config", configOf(setup)},
                 {"results", Json::array()}};
    // Until finish() replaces it, the file has an error saying that the run did not finish. "results" is written as the
    // last key, so that rows can be appended.
    Json unfinished = document_;
    unfinished.erase("results");
    unfinished["errors"] = Json::array({"The run did not finish."});
    std::string head = textOf(unfinished);
    append(head.erase(head.rfind("\n}")) + ",\n  \"results\": [");
  }

  void add(const Row& row) override {
    const Operation& operation = row.operation;
    document_["results"].push_back({{"size", operation.bytes()},
                                    {"count", operation.count},
                                    {"type", operation.type->name},
                                    {"redop", operation.op->name},
                                    {"root", fmt::format("{:6}", operation.root)},
                                    {"actual_iterations", iterations_},
                                    {"experiment_name", ""},
                                    {"out_of_place", jsonOf(operation, row.outOfPlace)},
                                    {"in_place", jsonOf(operation, row.inPlace)}});
    append((document_["results"].size() > 1 ? ",\n    " : "\n    ") + document_["results"].back().dump());
  }

  void finish(const Summary& summary) override {
    document_["out_of_bounds"] = {{"count", summary.wrong}, {"okay", summary.wrong == 0}};
    document_["average_bus_bandwidth"] = {{"bandwidth", summary.averageBandwidth()}, {"okay", summary.isFastEnough()}};
    document_["errors"] = Json::array();
    document_["end_time"] = cli::timeNow();
    replaceFile(path_, textOf(document_));
  }

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  // An existing file is kept, and the new name gets ".0", ".1" and so on.
  void create(const std::string& wanted) {
    path_ = wanted;
    for (int suffix = 0;; ++suffix) {
      file_.reset(std::fopen(path_.c_str(), "wxe"));
      if (file_) return;
      if (errno != EEXIST) fail(Exit::usage, "cannot create {} (-J): {}", path_, std::strerror(errno));
      path_ = fmt::format("{}.{}", wanted, suffix);
    }
  }

  static std::string textOf(const Json& document) {
    return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  }

  // Overwrites the closing brackets with `text` and new closing brackets. That takes one write, so the file is valid
  // JSON whenever the process is interrupted.
  void append(const std::string& text) {
    const std::string closed = text + "\n  ]\n}\n";
    if (pwrite(fileno(file_.get()), closed.data(), closed.size(), end_) != std::ssize(closed))
      fail(Exit::internal, "cannot write {}: {}", path_, std::strerror(errno));
    end_ += std::ssize(text);
  }

  int iterations_;
  std::string path_;
  std::unique_ptr<std::FILE, Closer> file_;
  off_t end_ = 0;
  Json document_;
};

}  // namespace

std::unique_ptr<Report> makeJsonReport(const Setup& setup) { return std::make_unique<JsonReport>(setup); }

}  // namespace tutti::perf
