// The `main` of each of XLA's tests, and what Bazel would otherwise supply to them.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace tsl {

// XLA's own version asks Bazel's runfiles. The tests run at the root of the checkout, so a path needs no prefix.
std::string GetDataDependencyFilepath(const std::string& path) {
  const char* file_check = std::getenv("XLAPATCH_FILECHECK");
  const bool is_file_check = path.substr(path.rfind('/') + 1) == "FileCheck";
  return is_file_check && file_check ? file_check : path;
}

}  // namespace tsl

namespace {

// How far a child has come. It lies in memory that the child shares with its parent.
struct Progress {
  bool is_in_test;
  char started[1 << 20];  // The names of its tests, as a filter spells them.
};

struct Recorder : testing::EmptyTestEventListener {
  Progress* const progress = static_cast<Progress*>(
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::size_t size = 0;

  void OnTestStart(const testing::TestInfo& test) override {
    const std::string name = std::string(test.test_suite_name()) + "." + test.name() + ":";
    if (size + name.size() >= sizeof progress->started) return;
    size = stpcpy(progress->started + size, name.c_str()) - progress->started;
    progress->is_in_test = true;
  }
  void OnTestEnd(const testing::TestInfo&) override { progress->is_in_test = false; }
};

[[noreturn]] void RunTests() {
  const int status = RUN_ALL_TESTS();
  std::fflush(nullptr);
  std::_Exit(status);  // A variable that both the wheel and a test define would be destroyed twice.
}

}  // namespace

// Loading the wheel takes longer than a thousand tests. So they run in a child, and after a crash the rest run in
// another. This is weak since a test may have a `main` of its own.
__attribute__((weak)) int main(int argc, char** argv) {
  const bool is_death_test = std::strstr(argv[argc - 1], "--gtest_internal_run_death_test");
  testing::InitGoogleMock(&argc, argv);
  if (is_death_test) RunTests();
  auto* recorder = new Recorder;
  testing::UnitTest::GetInstance()->listeners().Append(recorder);
  std::string filter = GTEST_FLAG_GET(filter) + "-";
  while (true) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child <= 0) RunTests();
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFEXITED(status)) std::_Exit(WEXITSTATUS(status));
    if (WTERMSIG(status) == SIGKILL) std::raise(SIGKILL);
    if (!recorder->progress->is_in_test) std::_Exit(1);
    recorder->progress->is_in_test = false;
    filter += recorder->progress->started;
    GTEST_FLAG_SET(filter, filter);
  }
}
