from world import source, xlapatch


def test_variables_stand_in_for_the_manifest_and_for_a_selection_that_is_not_given(world, monkeypatch):
    world.start({"a.cc": source("A")})
    for name in ("one", "two", "three"):
        world.patch(name, {name: "text\n"}, on=world.base, enabled=name != "three")
    for name, value in {"MANIFEST": world.manifest, "SKIP": "one, two", "ENABLE": "three"}.items():
        monkeypatch.setenv(f"XLAPATCH_{name}", str(value))

    def on(*args):
        patches = xlapatch("apply", "--dry-run", "--json", *args).json["patches"]
        return [patch["name"] for patch in patches if patch["verdict"] != "off"]

    assert on() == ["three"]
    assert on("--skip", "two") == ["one"]
    assert "no manifest at elsewhere" in xlapatch("lint", "--manifest", "elsewhere", code=2).text
