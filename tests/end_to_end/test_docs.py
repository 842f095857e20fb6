"""The code in the docs runs, their commands parse, and their links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import jrf
from jrf.cli import app
from jrf.experiments import cut_tiles

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def pages_with(language):
    chosen = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=[page.name for page in chosen])


@pages_with("python")
def test_the_python_runs(page, scene, trial, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in zip(("blue.tif", "green.tif", "thermal.png"), trial.images, strict=False):
        jrf.write(jrf.Image((255 * image.clip(0, 1)).astype(np.uint8)), name)
    tiles, stage, _ = cut_tiles(scene[0], (2, 2), 110, overlap=0.3, jitter=1)
    known = {
        "__name__": "__main__",
        "jrf": jrf,
        "images": trial.images,
        "tiles": tiles,
        "stage": stage,
    }
    known |= {"visible": scene[0], "thermal": scene[2]}
    before = set(known)

    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), known)

    assert set(known) - before - {"__builtins__"}


@pages_with("sh")
def test_the_commands_have_these_options(page):
    commands = typer.main.get_command(app).commands
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("jrf "):
            _, name, *arguments = shlex.split(line, comments=True)
            assert commands[name].make_context(name, arguments).params


def test_the_c_program_finds_its_shift(tmp_path):
    config = json.loads(CliRunner().invoke(app, "config").output)
    (tmp_path / "main.c").write_text(blocks(ROOT / "docs" / "embedding.md", "c")[0])
    flags = shlex.split(CliRunner().invoke(app, "config --cflags --libs").output)
    subprocess.run(["cc", "main.c", *flags, "-lm"], check=True, cwd=tmp_path)
    said = subprocess.check_output(["./a.out", config["python"]], cwd=tmp_path, text=True)
    assert config["python"] == sys.executable
    assert said == "The shift is -2.0 columns.\n"


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in jrf.__all__ if not re.search(rf"`{name}[`(]", text)] == []
