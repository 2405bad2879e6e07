"""Runs the failed cases again, each with a dump of its own."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from xlapatch.runtime import origins
from xlapatch.runtime.launch import dumping
from xlapatch.suite.plan import Plan
from xlapatch.suite.results import Outcome, Report
from xlapatch.suite.runner import run_suite


def dump_failures(
    plan: Plan, report: Report, environment: Mapping[str, str], folder: Path, tell: Callable[[str], None]
) -> Iterator[tuple[Path, list[origins.Function]]]:
    for case in report.run.having(Outcome.FAILED):
        own = folder / re.sub(r"[^\w.-]+", "_", case.name)
        own.mkdir(parents=True, exist_ok=True)
        tell(f"Running {case.name} again, to dump its shardings in {own}.")
        earlier, variables = origins.dumps_in(own), {**plan.variables, **dumping(environment, own)}
        keyword = " and ".join(re.findall(r"[\w.-]+", case.name.rpartition("::")[2]))
        with tempfile.TemporaryDirectory(dir=own) as logs:
            run_suite(replace(plan, baseline=None, keyword=keyword, variables=variables, out=Path(logs)))
        yield own, list(origins.functions_in(own, earlier))
