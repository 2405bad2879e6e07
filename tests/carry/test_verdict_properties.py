"""Generated C++ and Python, with an upstream that takes, garbles, undoes and rearranges a patch's edits.

The source is kept as a model, a list of statements for each function, so the test knows where every edit is without
reading any text the way that xlapatch does.
"""

import random
import re
from collections import Counter

from world import git

from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.repo.objects import Repo
from xlapatch.series.load import load_series

CALLS = ("Verify", "Emit", "Reshard", "Trace", "Count")
WORDS = ("shape", "mesh", "device", "operand")
AUTHORS = ("Ada", "Bo", "Cy")


def statement(rng):
    return f"{rng.choice(CALLS)}({', '.join(rng.sample(WORDS, 2))}, {rng.randrange(1000)})"


def near_miss(rng, text):
    swapped = re.sub(r"\((\w+), (\w+)", r"(\2, \1", text)
    return rng.choice([swapped, text.replace("(", "(-"), re.sub(r"\d+\)", r"0 + \g<0>", text), f"Maybe({text})"])


def render(functions, python, wrapped=False):
    def spelt(text):
        return text.replace(", ", ",\n        ", 1) if wrapped else text

    if python:
        blocks = (
            f"class {name}:\n  def run(self):\n" + "".join(f"    {spelt(it)}\n" for it in body)
            for name, body in functions.items()
        )
    else:
        blocks = (
            f"void Run({name} hlo) {{\n" + "".join(f"  {spelt(it)};\n" for it in body) + "}\n"
            for name, body in functions.items()
        )
    return "\n".join(blocks)


def parse(text):
    parts = re.split(r"^(?:class |void Run\()(\w+).*\n", text.replace(",\n        ", ", "), flags=re.M)[1:]
    return {name: re.findall(r"^ +([A-Z].*\))", body, re.M) for name, body in zip(parts[::2], parts[1::2], strict=True)}


def edited(functions, edits):
    """Each edit puts some statements in the place of one."""
    result = {name: list(body) for name, body in functions.items()}
    for name, old, new in edits:
        if old in result.get(name, ()):
            at = result[name].index(old)
            result[name][at : at + 1] = new
    return result


def has(functions, edit):
    name, old, new = edit
    body = functions.get(name, [])
    in_order = [it for it in body if it in new] == new
    return name in functions and in_order and (old in new or old not in body)


def story(rng):
    """The base, the patch's edits, and the states that upstream goes through."""
    shared = [statement(rng) for _ in range(8)]
    base = {f"Kind{n}": list(shared) if rng.random() < 0.6 else [statement(rng) for _ in range(8)] for n in range(3)}
    edits = []
    for name, at in rng.sample([(name, at) for name in base for at in (2, 6)], rng.randint(1, 3)):
        old, more = base[name][at], [statement(rng) for _ in range(rng.choice([1, 1, 6]))]
        edits.append((name, old, rng.choice([[old, *more], more, [near_miss(rng, old)], []])))
    taken = []
    for name, old, new in edits if rng.random() < 0.7 else ():
        garbled = [near_miss(rng, it) if it == new[-1] else it for it in new] if new else [near_miss(rng, old)]
        misses = [(name, old, garbled), (name, old, new[::-1]), (rng.choice(list(base)), old, new), (name, old, [old])]
        taken.append((name, old, new) if rng.random() < 0.7 else rng.choice(misses))
    states = [edited(base, taken)]
    for _ in range(rng.randint(0, 2)):
        last, name = states[-1], rng.choice(list(states[-1]))
        items = [*last.items(), (f"New{len(states)}", list(last[name]))][: rng.choice([None, -1])]
        line = rng.choice(last[name])
        choices = [
            dict(rng.sample(items, len(items))),
            last | {name: base.get(name, last[name])},
            edited(last, [(name, line, rng.choice([[near_miss(rng, line)], [line, statement(rng)]]))]),
        ]
        states.append(rng.choice(choices))
    return base, edits, states


def commit(ref, author, message, files):
    blobs = "".join(f"M 644 inline {path}\ndata {len(text)}\n{text}\n" for path, text in files.items())
    return f"commit {ref}\ncommitter {author} <{author}@invalid> 1 +0000\ndata {len(message)}\n{message}\n{blobs}"


def test_upstreamed_means_every_edit_is_there_and_a_safe_merge_puts_each_in_its_own_function(world):
    rng = random.Random(20261225)
    stories = {f"f{number}.{rng.choice(['cc', 'py'])}": story(rng) for number in range(300)}
    world.start({path: render(base, path.endswith("py")) for path, (base, _, _) in stories.items()})
    stream = f"reset refs/heads/ours\nfrom {world.base}\nreset refs/heads/main\nfrom {world.base}\n"
    for path, (base, edits, states) in stories.items():
        python, subject, wrapped = path.endswith("py"), f"Improve the file {path}", rng.random() < 0.2
        stream += commit("refs/heads/ours", AUTHORS[0], subject, {path: render(edited(base, edits), python)})
        for state in states:
            message = rng.choice([f"PR #1: {subject}", "Other work"])
            stream += commit("refs/heads/main", rng.choice(AUTHORS), message, {path: render(state, python, wrapped)})
    git(world.xla, "fast-import", "--quiet", stdin=stream.encode())
    files = git(world.xla, "format-patch", "-o", world.fork / "patches", f"{world.base}..ours").decode().split()
    world.entries = [
        {"name": f"p{n}", "file": f"patches/{it.split('/')[-1]}", "reason": "A test."} for n, it in enumerate(files)
    ]
    world.save()
    repo = Repo(world.xla)
    results = load_series(world.manifest).carry(
        UpstreamHistory.open(repo, world.url, world.base).onto(repo.resolve("main"))
    )

    seen = Counter()
    for carried, (path, (_, edits, states)) in zip(results, stories.items(), strict=True):
        seen[carried.suggestion or carried.verdict] += 1
        if carried.verdict == "upstreamed":
            assert all(has(states[-1], edit) for edit in edits), path
        elif carried.verdict.safe:
            assert parse(carried.change[0].new.data.decode()) == edited(states[-1], edits), path
        elif carried.verdict == "partial":
            merged = parse(carried.change[0].new.data.decode())
            assert all(set(new) <= set(merged[name]) for name, _, new in edits), path
    assert all(seen[it] >= 5 for it in ("upstreamed", "clean", "merged", "partial", "retire", "conflict")), seen
