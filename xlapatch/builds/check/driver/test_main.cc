// The `main` of each of XLA's tests, and what Bazel would otherwise supply to them.

#include <cstdio>
#include <cstdlib>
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

// A test may have a `main` of its own.
__attribute__((weak)) int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  const int status = RUN_ALL_TESTS();
  std::fflush(nullptr);
  std::_Exit(status);  // A variable that both the wheel and a test define would be destroyed twice.
}
