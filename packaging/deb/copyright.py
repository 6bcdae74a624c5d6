"""Prints the package's copyright file, in Debian's machine-readable format.

Usage: copyright.py COMMAND...

It covers the project, and all that is linked statically into those commands and the C libraries.
Each crate's notices are copied from its own source, so they follow Cargo.lock.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]

# A crate's metadata says nothing of the C that it bundles. For each crate that links to a native
# library: the bundled files that are compiled in, their licence, and the file with its text.
BUNDLED: dict[str, list[tuple[str, str, str]]] = {
    "libbpf-sys": [("libbpf/src/*", "LGPL-2.1 or BSD-2-Clause", "libbpf/LICENSE.BSD-2-Clause")],
    "liblzma-sys": [("xz/src/*", "0BSD", "xz/COPYING.0BSD")],
    # The GPL is that of the XDP programs which libxdp carries.
    "libxdp-sys": [
        ("xdp-tools/lib/libxdp/*", "LGPL-2.1 or BSD-2-Clause, and GPL-2.0", "LICENSE-BSD-2-Clause")
    ],
    "zstd-sys": [("zstd/lib/*", "BSD-3-Clause or GPL-2.0", "zstd/LICENSE")],
    # These use Debian's shared libraries.
    "hdf5-metno-sys": [],
    "zmq-sys": [],
}

# Debian has these texts in /usr/share/common-licenses, and wants no copy of them.
COMMON = {"Apache-2.0": "Apache-2.0", "GPL-2.0": "GPL-2", "LGPL-2.1": "LGPL-2.1"}
COMMON_TEXT = re.compile(r"TERMS AND CONDITIONS FOR (USE, REPRODUCTION|COPYING)")
NOTICE_FILE = re.compile(r"(UN)?LICEN[CS]E|COPYING|COPYRIGHT|NOTICE", re.IGNORECASE)
HOLDER = re.compile(r"^[ /*]*Copyright\b *(?:\([cC]\)|©)? *(.*?)[ */]*$", re.MULTILINE)


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, text=True)


def linked_crates(commands: list[str]) -> list[dict[str, Any]]:
    """The metadata of the crates from outside the workspace whose code is in the package."""
    metadata = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))
    shipped = [
        f"--package={crate['name']}"
        for crate in metadata["packages"]
        for target in crate["targets"]
        if not crate["source"] and (target["name"] in commands or target["name"].endswith("_c"))
    ]
    tree = cargo("tree", *shipped, "--edges=normal,no-proc-macro", "--prefix=none")
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    return [c for c in metadata["packages"] if c["source"] and (c["name"], c["version"]) in linked]


def debian_syntax(spdx: str) -> str:
    """Debian has no brackets: `and` binds more tightly than `or`, unless a comma comes first."""
    text = re.sub(r"\) AND | AND \(", ", and ", spdx)
    text = re.sub(r" OR | ?/ ?", " or ", text).replace(" AND ", " and ")
    return re.sub(r"[()]", "", re.sub(r"WITH (\S+)-exception", r"with \1 exception", text))


def read(files: Iterable[Path]) -> list[str]:
    return [file.read_text(errors="replace") for file in sorted(files) if file.is_file()]


def holders_in(texts: list[str]) -> list[str]:
    found = {holder for text in texts for holder in HOLDER.findall(text)}
    # Some notices have only years, or are a template that nobody filled in.
    return sorted(name for name in found if re.search("[a-z]", name) and "<year>" not in name)


def paragraph(files: str, holders: list[str], licence: str, notices: list[str]) -> str:
    names = re.split(r"[, ]+", licence)
    if "MIT" in names and not notices:
        notices = [(ROOT / "LICENSE-MIT").read_text().split("\n\n", 2)[2]]
    pointers = [
        f"The text of {name} is in /usr/share/common-licenses/{file}."
        for name, file in COMMON.items()
        if name in names
    ]
    if not notices + pointers:
        sys.exit(f"error: found no text of {licence} for {files}\nhelp: see {__file__}")
    lines = "\n\n".join(text.strip() for text in notices + pointers).splitlines()
    fields = [f"Files: {files}", "Copyright: " + "\n ".join(holders), f"License: {licence}"]
    return "\n".join(fields + [f" {line.rstrip() or '.'}" for line in lines])


def crate_paragraphs(crate: dict[str, Any]) -> Iterator[str]:
    name, folder = crate["name"], Path(crate["manifest_path"]).parent
    texts = read(file for file in folder.iterdir() if NOTICE_FILE.match(file.name))
    notices = [text for text in texts if not COMMON_TEXT.search(text)]
    holders = holders_in(notices) or crate["authors"] or [f"the {name} authors"]
    yield paragraph(f"crates/{folder.name}/*", holders, debian_syntax(crate["license"]), notices)

    if crate["links"] and name not in BUNDLED:
        sys.exit(
            f"error: {name} links to a native library, whose licence is not known\n"
            f"help: add it to BUNDLED in {__file__}"
        )
    for files, licence, text in BUNDLED.get(name, []):
        notices = [(folder / text).read_text()]
        library = files.partition("/")[0]
        holders = holders_in(notices + read(folder.glob(files))) or [f"the {library} authors"]
        yield paragraph(f"crates/{folder.name}/{files}", holders, licence, notices)


def main() -> None:
    ours = ["the nanet-emu authors"]
    paragraphs = [
        "Format: https://www.debian.org/doc/packaging-manuals/copyright-format/1.0/\n"
        "Upstream-Name: nanet-emu\n"
        "Comment: rust/ stands for Rust's standard library, and crates/ for the crates of\n"
        " Cargo.lock. They are linked statically.",
        paragraph("*", ours, "MIT or Apache-2.0", []),
        paragraph("ebpf/bpf/*", ours, "MIT or GPL-2.0", []),
        paragraph("rust/*", ["The Rust Project Developers"], "MIT or Apache-2.0", []),
    ]
    for crate in linked_crates(sys.argv[1:]):
        paragraphs += crate_paragraphs(crate)
    print("\n\n".join(paragraphs))


if __name__ == "__main__":
    main()
