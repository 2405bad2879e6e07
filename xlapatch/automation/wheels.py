from xlapatch.builds.toolchain.matching import WheelCommit as WheelCommit  # SHIM
from xlapatch.builds.toolchain.matching import candidates as candidates  # SHIM
from xlapatch.builds.toolchain.matching import commit_of as commit_of  # SHIM
from xlapatch.builds.toolchain.matching import matching as matching  # SHIM
from xlapatch.builds.toolchain.matching import newest_first as newest_first  # SHIM
from xlapatch.builds.toolchain.matching import spec_for as spec_for  # SHIM
from xlapatch.carry.history.commit_range import CommitRange


def newest(spec: str, commits: CommitRange) -> WheelCommit:  # SHIM
    return next(newest_first(spec, commits))
