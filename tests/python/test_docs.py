"""The manual's links lead somewhere, and its examples that need no framework run."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\S*)\n(.*?)^```", re.M | re.S)
BLOCKS = [(page.name, *block) for page in PAGES for block in BLOCK.findall(page.read_text())]


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in re.findall(r"^#+ (.*)", prose(page), re.M)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_each_option_in_the_examples_exists():
    lines = [line for _, language, text in BLOCKS if language == "sh" for line in text.splitlines()]
    uses = [found for line in lines if (found := re.match(r"(?:sudo )?gpuslice (\w+)(.*?)(?: -- | # |$)", line))]
    assert len(uses) > 10
    for command, options in (use.groups() for use in uses):
        known = re.findall(r"--[\w-]+", subprocess.check_output(["gpuslice", command, "--help"], text=True))
        assert set(re.findall(r"--[\w-]+", options)) <= set(known), (command, options)


@pytest.mark.parametrize("page", ["README.md", "ascend.md", "memory.md", "monitoring.md", "sharing.md", "simulator.md"])
def test_the_commands_run(page, tmp_path):
    """Each program is one that waits, so that later lines find its slice."""
    (tmp_path / "log.csv").write_text(next(text for _, language, text in BLOCKS if language == "csv"))
    lines = [line for name, language, text in BLOCKS if (name, language) == (page, "sh") for line in text.splitlines()]
    commands = [line for line in lines if re.match(r"gpuslice (run|doctor|replay|metrics --once|set [a-z])", line)]
    assert commands
    waits = "-- sh -c 'echo started; sleep 60' >started & until [ -s started ]; do kill -0 $!; done; rm started"
    script = "\n".join(re.sub("-- .*", waits, command) for command in commands)
    with subprocess.Popen(["sh", "-ec", script], cwd=tmp_path, process_group=0) as shell:
        try:
            assert shell.wait(50) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def test_the_python_examples_run(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.bin").write_bytes(b"abc")
    [resources] = [text for _, _, text in BLOCKS if "mr.profiler" in text]
    [files] = [text for page, language, text in BLOCKS if (page, language) == ("files.md", "python")]
    printed = program(f"import gpuslice\n{resources}tensor = gpuslice.Buffer(8)\n{files}print(count)").split()
    assert (printed[0], printed[-1]) == ("100", "3")
