// Collects the findings step by step, and prints them as they come.
#pragma once

#include "tutti/doctor/evaluate.h"

namespace tutti::doctor {

class Report {
 public:
  explicit Report(bool prints) : prints_(prints) {}

  void beginStep(int step, const char* title);
  // Findings that differ only in their nodes become one.
  void add(const Findings& findings);
  void record(const Result& result) { results_.emplace_back(step_, result); }
  void endStep(size_t nodes) const;
  void printSummary() const;

  // The worst of the findings, and at least a pass.
  Grade grade() const;
  const Findings& findings() const { return findings_; }
  const std::vector<std::pair<int, Result>>& results() const { return results_; }

 private:
  bool prints_;
  int step_ = 0;
  Findings findings_;
  std::vector<std::pair<int, Result>> results_;  // With their steps.
};

}  // namespace tutti::doctor
