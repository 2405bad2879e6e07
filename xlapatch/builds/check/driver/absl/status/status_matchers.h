// The matchers of statuses that XLA's tests use. A wheel leaves Abseil's out, since TensorFlow itself needs none.

#ifndef XLAPATCH_STATUS_MATCHERS_H
#define XLAPATCH_STATUS_MATCHERS_H

#include <string>

#include <gmock/gmock.h>
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace absl_testing {
namespace xlapatch {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// A status's code, which a test may compare with an absl::StatusCode, one of a proto's codes, or a number.
struct Code {
  int number;
  template <typename T>
  Code(T code) : number(static_cast<int>(code)) {}
  friend bool operator==(Code a, Code b) { return a.number == b.number; }
  friend bool operator!=(Code a, Code b) { return a.number != b.number; }
  friend std::ostream& operator<<(std::ostream& out, Code code) {
    return out << static_cast<absl::StatusCode>(code.number);
  }
};

}  // namespace xlapatch

MATCHER(IsOk, negation ? "is not OK" : "is OK") { return xlapatch::StatusOf(arg).ok(); }

MATCHER_P(IsOkAndHolds, value, "") {
  if (!arg.ok()) {
    *result_listener << "whose status is " << arg.status();
    return false;
  }
  return testing::ExplainMatchResult(value, *arg, result_listener);
}

namespace xlapatch {

MATCHER_P2(HasStatus, code, message, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << "whose status is " << status;
  return code.Matches(status.code()) && message.Matches(std::string(status.message()));
}

}  // namespace xlapatch

template <typename CodeMatcher>
auto StatusIs(const CodeMatcher& code, const testing::Matcher<const std::string&>& message = testing::_) {
  return xlapatch::HasStatus(testing::MatcherCast<xlapatch::Code>(code), message);
}

}  // namespace absl_testing

#endif
