"""Answers `status`: opens the checkout, finds the revision, and surveys the series unless the cache has."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from xlapatch.carry.ground import Ground
from xlapatch.checkout.condition import Condition, condition_of
from xlapatch.checkout.place import open_checkout
from xlapatch.repo.objects import Repo
from xlapatch.series.cache import SurveyCache
from xlapatch.series.findings import Survey
from xlapatch.series.load import Series
from xlapatch.series.upstream import Target, ground_for


@dataclass(frozen=True)
class Question:
    folder: Path
    target: Target
    objects: Repo | None = None
    fetch: bool = False
    use_cache: bool = True


@dataclass(frozen=True)
class Answer:
    survey: Survey
    condition: Condition | None
    ground: Ground


def ask(series: Series, question: Question, tell: Callable[[str], None], progress: Callable[[str], None]) -> Answer:
    with open_checkout(question.folder, tell, may_fetch=question.fetch) as checkout:
        condition = condition_of(checkout, series.digest_with)
        ground = ground_for(question.target, series.manifest, checkout, question.objects)
        cache = SurveyCache(series, ground) if question.use_cache else None
        found = cache.load() if cache else None
        if not found:
            from xlapatch.series.survey import survey

            found = survey(series, ground, progress)
            if cache:
                cache.store(found)
    return Answer(found, condition, ground)
