// Lets a file that has benchmarks beside its tests compile without Google's benchmark library. They are never run.

#ifndef XLAPATCH_BENCHMARK_H
#define XLAPATCH_BENCHMARK_H

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace benchmark {

struct State {
  int* begin() { return nullptr; }
  int* end() { return nullptr; }
  int64_t range(int = 0) const { return 0; }
  int64_t iterations() const { return 0; }
  std::string name() const { return ""; }
  bool KeepRunningBatch(int64_t) { return false; }
  void PauseTiming() {}
  void ResumeTiming() {}
  void SetBytesProcessed(int64_t) {}
  void SetItemsProcessed(int64_t) {}
  void SetLabel(const std::string&) {}
  void SkipWithError(const std::string&) {}
};

struct Benchmark {
  Benchmark* Arg(int64_t) { return this; }
  Benchmark* ArgPair(int64_t, int64_t) { return this; }
  Benchmark* Args(const std::vector<int64_t>&) { return this; }
  Benchmark* MeasureProcessCPUTime() { return this; }
  Benchmark* Range(int64_t, int64_t) { return this; }
  Benchmark* RangeMultiplier(int) { return this; }
  Benchmark* UseRealTime() { return this; }
};
inline Benchmark never_run;

template <typename T>
void DoNotOptimize(const T&) {}
inline void Initialize(int*, char**) {}
inline void RunSpecifiedBenchmarks() {}

}  // namespace benchmark

#define XLAPATCH_JOIN(a, b) a##b
#define XLAPATCH_NUMBERED(name, number) XLAPATCH_JOIN(name, number)
#define BENCHMARK(...) static auto* XLAPATCH_NUMBERED(benchmark_, __COUNTER__) = (&::benchmark::never_run)
#define BENCHMARK_CAPTURE BENCHMARK
#define BENCHMARK_TEMPLATE BENCHMARK

#endif
