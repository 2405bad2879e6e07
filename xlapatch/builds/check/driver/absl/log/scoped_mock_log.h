// The mock of the log that XLA's tests use. A wheel leaves Abseil's out, since TensorFlow itself needs none.

#ifndef XLAPATCH_SCOPED_MOCK_LOG_H
#define XLAPATCH_SCOPED_MOCK_LOG_H

#include <string>

#include <gmock/gmock.h>
#include "absl/base/log_severity.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"

namespace absl {

enum class MockLogDefault { kIgnoreUnexpected, kDisallowUnexpected };

class ScopedMockLog {
 public:
  explicit ScopedMockLog(MockLogDefault others = MockLogDefault::kIgnoreUnexpected) {
    const auto times = others == MockLogDefault::kIgnoreUnexpected ? ::testing::AnyNumber() : ::testing::Exactly(0);
    EXPECT_CALL(*this, Log).Times(times);
  }
  ~ScopedMockLog() { StopCapturingLogs(); }

  void StartCapturingLogs() {
    if (!is_capturing_) AddLogSink(&relay_);
    is_capturing_ = true;
  }
  void StopCapturingLogs() {
    if (is_capturing_) RemoveLogSink(&relay_);
    is_capturing_ = false;
  }

  MOCK_METHOD(void, Log, (LogSeverity, const std::string& file, const std::string& message));

 private:
  struct Relay : LogSink {
    explicit Relay(ScopedMockLog* mock) : mock(mock) {}
    void Send(const LogEntry& entry) override {
      mock->Log(entry.log_severity(), std::string(entry.source_filename()), std::string(entry.text_message()));
    }
    ScopedMockLog* mock;
  };

  Relay relay_{this};
  bool is_capturing_ = false;
};

}  // namespace absl

#endif
