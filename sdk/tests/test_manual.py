"""The programs of docs/reference/api.md, and every command that the manual shows with its output.

A `console` block holds commands, each after a `$`, and under each its standard output, in which
`...` matches any text. A page's commands run in order, in one shell and an empty folder. A `c` or
`python` block that opens with a comment such as `// count.c` is saved there under that name.
"""

import contextlib
import doctest
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from rig import (
    DATAGRAMS,
    DOC,
    PAYLOADS,
    PREFIX,
    ROOT,
    SANITIZE,
    build,
    build_rust,
    run,
    under_card,
)

from clop.testing import Card, Datagram

TUTORIAL = ROOT / "docs/tutorial.md"
EXAMPLES = [
    (section.partition("\n")[0], language, code)
    for section in (ROOT / "docs/reference/api.md").read_text().split("\n## ")
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
]
RECEIVERS = [
    ("Receiving", "rust"),
    ("Receiving", "c"),
    ("Receiving", "python"),
    ("C++", "cpp"),
    ("asyncio", "python"),
    ("Leaving", "python"),
    ("Your own memory", "python"),
]


def command(heading: str, language: str, folder: Path) -> list[object]:
    [code] = [code for *name, code in EXAMPLES if name == [heading, language]]
    source = folder / f"example.{language}"
    source.write_text(code)
    if language == "python":
        return [sys.executable, source]
    if language in ("c", "cpp"):
        return [build(source, folder, *SANITIZE)]
    return [build_rust(source, folder, "-Dwarnings")]


def test_no_example_is_left_out():
    others = [("Sending", "python"), ("Merged records", "python"), ("Frames", "python")]
    others += [("Typed arrays", "python"), ("Slices of hits", "python")]
    assert [example[:2] for example in EXAMPLES] == RECEIVERS + others


@pytest.mark.parametrize(("heading", "language"), RECEIVERS)
def test_receiving(capture, tmp_path, heading, language):
    card = under_card(f"--channel=pcap:{capture}")
    assert run(*card, *command(heading, language, tmp_path), cwd=tmp_path) == PAYLOADS


@pytest.mark.card(replay=True)
def test_sending(card, capture, tmp_path):
    card.play(capture)
    card.end()
    run(*command("Sending", "python", tmp_path))
    assert sum(int(sent.payload.split()[0]) for sent in card.transmitted()) == len(DATAGRAMS)


SLOTS = "assemble:key=u8@0,slot=u8@1,slots=2,size=2"


@pytest.mark.parametrize(
    ("heading", "stages", "sent", "printed"),
    [
        (
            "Merged records",
            ["merge:key=u8@0"],
            ["0700", "070100", "080100"],
            "7 [2, 3] 0\n8 [3] 1\n",
        ),
        ("Frames", [f"{SLOTS},skip=2"], ["07000100", "07010001", "08010500"], "7 0 256\n8 1 5\n"),
        (
            "Typed arrays",
            [f"{SLOTS},skip=3,column.time=u8@2", "array:type=u16be"],
            ["0700630001", "0701630100", "0801640005"],
            "99 128.5\n100 5.0\n",
        ),
    ],
)
def test_reading_records(heading, stages, sent, printed, tmp_path):
    with Card(stages=stages, replay=True) as card:
        # The second byte of each is its slot, and names its sender.
        card.play(
            [Datagram(own, sender=(f"10.0.0.{1 + own[1]}", 1)) for own in map(bytes.fromhex, sent)]
        )
        card.end()
        example = command(heading, "python", tmp_path)
        assert run(*example, NANET_DEVICE=str(card.path)).decode() == printed


@pytest.mark.card(stages="hits:size=3,time=u16le@0,slice=10,overlap=2", replay=True)
def test_slices_of_hits(card, tmp_path):
    card.send(bytes([21, 0, 4, 13, 0, 2, 12, 0, 1]))
    card.end()
    assert run(*command("Slices of hits", "python", tmp_path)) == b"10 [12 13] 3\n20 [21] 4\n"


def code_blocks(page: str, language: str) -> list[str]:
    tokens = MarkdownIt().parse(page)
    return [token.content for token in tokens if (token.type, token.info) == ("fence", language)]


def shown_commands(page: str) -> list[tuple[str, str]]:
    """Each command of the page's `console` blocks, and the output that is shown for it."""
    commands: list[tuple[str, str]] = []
    for block in code_blocks(page, "console"):
        before, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", block, flags=re.MULTILINE)
        assert not before, f"a console block starts with output: {before}"
        commands += zip(parts[::2], parts[1::2], strict=True)
    return commands


def run_in_one_shell(commands: list[str], folder: Path) -> list[str]:
    """The standard output of each command. All must succeed."""
    script = ""
    for line in commands:
        script += f"{line}\n(($? == 0)) || exit 1\nprintf '\\0'\n"
        if line.endswith("&"):
            # The reader waits for a card in the background to be ready, and so must we.
            script += "until nanet-emu stats 2>/dev/null | grep -q ^clop; do\n"
            script += "kill -0 $! || exit 1; sleep 0.05; done\n"

    # The device is not in the folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as scratch:
        stdout, stderr = Path(scratch, "stdout"), Path(scratch, "stderr")
        environment = os.environ | {
            "DOC": str(DOC),
            "NANET_DEVICE": f"{scratch}/device",
            "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{PREFIX}/lib/pkgconfig",
        }
        with stdout.open("w") as out, stderr.open("w") as err:
            shell = subprocess.Popen(
                ["bash", "-c", script],
                cwd=folder,
                env=environment,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        try:
            shell.wait(timeout=100)
        finally:
            # A failure can leave a card in the background.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        *outputs, _ = stdout.read_text().split("\0")
        assert shell.returncode == 0, f"failed: {commands[len(outputs)]}\n{stderr.read_text()}"
    return outputs


def check_commands(page: str, folder: Path) -> None:
    for code in code_blocks(page, "c") + code_blocks(page, "python"):
        if name := re.match(r"(?://|#) (\w+\.(?:c|py))\n", code):
            (folder / name[1]).write_text(code)
    commands = shown_commands(page)
    assert commands, "the page shows no command"
    outputs = run_in_one_shell([line for line, _ in commands], folder)
    for (line, shown), printed in zip(commands, outputs, strict=True):
        same = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
        assert same, f"other output: {line}\nshown:\n{shown}printed:\n{printed}"


def test_the_tutorial(tmp_path):
    check_commands(TUTORIAL.read_text(), tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        str(page.relative_to(ROOT))
        for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
        if page != TUTORIAL and code_blocks(page.read_text(), "console")
    ],
)
def test_commands_print_what_is_shown(page, tmp_path):
    check_commands((ROOT / page).read_text(), tmp_path)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("$ echo one\none\n$ echo two\nthree\n", "other output: echo two"),
        ("$ echo unshown\n", "other output: echo unshown"),
        ("$ true\n$ true && false\n$ true\n", "failed: true && false"),
    ],
)
def test_a_wrong_page_is_noticed(block, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        check_commands(f"```console\n{block}```\n", tmp_path)
