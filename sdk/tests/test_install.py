"""What scripts/install and scripts/build-deb leave behind."""

import hashlib
import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

import pytest
from debian.copyright import Copyright
from rig import CARD, PAYLOADS, PREFIX, ROOT, attempt, pkg_config, run

INSTALL = ROOT / "scripts/install"


def commands() -> set[str]:
    listed = run(CARD, "--help").decode().partition("Commands:")[2].partition("Options:")[0]
    return set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help"}


@pytest.mark.parametrize("name", ["clop", "clop-na62", "clop-testing"])
def test_the_library_exports_what_the_header_declares(name):
    header = (PREFIX / f"include/{name.replace('-', '_')}.h").read_text()
    declared = set(re.findall(r"^\w.*\b(clop_\w+)\(", header, re.MULTILINE))
    symbols = run("nm", "--dynamic", "--defined-only", "-j", PREFIX / f"lib/lib{name}.so")
    assert set(symbols.decode().split()) == declared


def test_pkg_config_knows_the_version():
    assert pkg_config("--modversion") == run(CARD, "--version").decode().split()[1:]


def test_each_command_has_a_man_page():
    pages = {page.stem for page in (PREFIX / "share/man/man1").glob("nanet-emu-*")}
    assert pages == {f"nanet-emu-{command}" for command in commands()}
    assert b"--channel" in run("man", "--manpath", PREFIX / "share/man", "nanet-emu-run")


def test_bash_completes_the_commands():
    script = """source "$0"; COMP_WORDS=(nanet-emu ''); COMP_CWORD=1
        $(complete -p nanet-emu | sed -E 's/.*-F ([^ ]+).*/\\1/') nanet-emu '' nanet-emu
        echo "${COMPREPLY[@]}" """
    offered = run("bash", "-c", script, PREFIX / "share/bash-completion/completions/nanet-emu")
    assert {word for word in offered.decode().split() if word[0] != "-"} == commands() | {"help"}


def test_systemd_accepts_the_unit():
    unit = PREFIX / "lib/systemd/system/nanet-emu.service"
    # A misspelt setting is only a warning.
    assert "nanet-emu" not in attempt("systemd-analyze", "verify", unit, status=0).stderr


def unit_settings() -> dict[str, str]:
    unit = (PREFIX / "lib/systemd/system/nanet-emu.service").read_text()
    return dict(re.findall(r"^(\w+)=(.*)$", unit, re.MULTILINE))


def start_unit(root: Path, **environment: str) -> subprocess.Popen[bytes]:
    """Runs the unit's command as systemd would expand it, with the host's folders below `root`."""
    settings = unit_settings()
    assert settings["Type"] == "notify"
    (root / settings["StateDirectory"]).mkdir(exist_ok=True)
    name, _, value = settings["Environment"].strip('"').partition("=")
    line = settings["ExecStart"].replace(f"${name}", value).replace("%S", str(root))
    line = re.sub(r" /(etc/nanet-emu|run/nanet)/", f" {root}/", line)
    line = line.replace("--group nanet", f"--group {os.getgid()}")
    return subprocess.Popen(shlex.split(line), env=os.environ | environment)


def test_the_unit_says_when_it_is_ready_and_its_restart_erases_nothing(capture, root):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        (root / "card.toml").write_text(f"channel = [{{spec = 'pcap:{capture}'}}]")
        systemd.bind(f"{root}/notify")
        systemd.settimeout(60)
        for _ in "start", "restart":
            card = start_unit(root, NOTIFY_SOCKET=f"{root}/notify")
            try:
                assert systemd.recv(100) == b"READY=1"
                assert run(CARD, "recv", "--device", root / "device", "--out", "-") == PAYLOADS
                assert systemd.recv(100) == b"STOPPING=1"
                assert card.wait() == 0
            finally:
                card.kill()
        replay = ["run", "--device", root / "device", f"--channel=pcap:{root}/nanet-emu/run.pcapng"]
        assert run(CARD, *replay, "--", CARD, "recv", "--out", "-") == 2 * PAYLOADS


def test_the_unit_records_where_and_as_much_as_the_configuration_says(capture, root):
    (root / "data").mkdir()
    toml = f"record = 'data/run.pcapng'\nwait_clients = 0\nchannel = [{{spec = 'pcap:{capture}'}}]"
    (root / "card.toml").write_text(toml)
    for _ in "start", "restart":
        assert start_unit(root).wait(60) == 0
    assert sorted(os.listdir(root / "data")) == ["run.pcapng", "run.pcapng.~1~"]
    assert not os.listdir(root / "nanet-emu")
    # Each of these would make that folder read-only, or hide it.
    settings = unit_settings()
    assert not {"DynamicUser", "ProtectHome", "PrivateTmp"} & set(settings)
    assert settings["ProtectSystem"] != "strict"


def test_the_unit_does_not_restart_a_run_for_having_lost_data(capture, root):
    cut = root / "cut.pcap"
    cut.write_bytes(capture.read_bytes()[:-1])
    (root / "card.toml").write_text(f"wait_clients = 0\nchannel = [{{spec = 'pcap:{cut}'}}]")
    status = start_unit(root).wait(60)
    settings = unit_settings()
    assert (settings["Restart"], settings["SuccessExitStatus"]) == ("on-failure", str(status))


def test_the_units_user_is_declared(tmp_path):
    (tmp_path / "etc").mkdir()
    run("systemd-sysusers", f"--root={tmp_path}", PREFIX / "lib/sysusers.d/nanet-emu.conf")
    [user], [group] = (
        (tmp_path / f"etc/{n}").read_text().splitlines() for n in ("passwd", "group")
    )
    user_name, _, _, gid, *_ = user.split(":")
    settings = unit_settings()
    assert (user_name, group) == (settings["User"], f"{settings['Group']}:x:{gid}:")


def test_destdir_stages_the_files_and_none_of_them_names_it(tmp_path):
    prefix = tmp_path / "prefix"
    run(INSTALL, "--debug", "--no-build", "--prefix", prefix, cwd=tmp_path, DESTDIR="a, stage")
    staged = Path(f"{tmp_path}/a, stage{prefix}")
    assert not prefix.exists()
    assert {path.relative_to(staged) for path in staged.rglob("*")} == {
        path.relative_to(PREFIX) for path in PREFIX.rglob("*")
    }
    staged.rename(prefix)
    assert pkg_config("--cflags", prefix=prefix) == [f"-I{prefix}/include"]
    unit = (prefix / "lib/systemd/system/nanet-emu.service").read_text()
    assert f'ExecStart="{prefix}/bin/nanet-emu"' in unit


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The Debian package of a builder who has no identity. It is unpacked beside it, in root/."""
    folder = tmp_path_factory.mktemp("debian")
    command = ROOT / "scripts/build-deb", "--debug", "--no-build", "--out", "."
    nobody = {"DEBFULLNAME": "", "DEBEMAIL": "", "GIT_CONFIG": os.devnull}
    # With a fixed date, the same files give the same package.
    nobody["SOURCE_DATE_EPOCH"] = "1700000000"
    quick = {"DPKG_DEB_COMPRESSOR_TYPE": "gzip", "DPKG_DEB_COMPRESSOR_LEVEL": "1"}
    package = Path(run(*command, cwd=folder, **nobody, **quick).decode().strip())
    run("dpkg-deb", "--raw-extract", package, folder / "root")
    return package


def test_the_demo_runs_from_the_debian_package(package, tmp_path):
    assert re.search(rb"\blibc6 \(>= ", run("dpkg-deb", "--field", package, "Depends"))
    listing = run("dpkg-deb", "--contents", package).decode().splitlines()
    assert all(re.match(r"(.r..r-.r-.|l\w+) root/root .* \./(usr/|$)", line) for line in listing)
    card = package.parent / "root/usr/bin/nanet-emu"
    said = run(card, "demo", "--duration", "100ms", cwd=tmp_path)
    assert re.search(rb"verified +[1-9]\d* intact, 0 corrupt", said)


@pytest.mark.timeout(600)
def test_lintian_finds_no_error(package):
    # Spelling is slow to check, and never an error.
    command = "lintian", "--fail-on=error", "--dont-check-part=binaries/spelling"
    # The rest takes a minute, so it is not asked twice about the same bytes.
    question = run(*command, "--version") + repr(command).encode() + package.read_bytes()
    passed, digest = PREFIX.with_name("lintian.passed"), hashlib.sha256(question).hexdigest()
    if not passed.exists() or passed.read_text() != digest:
        done = subprocess.run([*command, package], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        passed.write_text(digest)
    assert b"@nanet-emu.example>" in run("dpkg-deb", "--field", package, "Maintainer")


def test_the_copyright_file_covers_what_is_linked_in(package):
    with (package.parent / "root/usr/share/doc/nanet-emu/copyright").open(encoding="utf-8") as file:
        paragraphs = list(Copyright(file, strict=True).all_files_paragraphs())
    assert all(paragraph.copyright and paragraph.license.text for paragraph in paragraphs)
    # A binary's panic messages name the sources of the crates in it.
    card = (package.parent / "root/usr/bin/nanet-emu").read_bytes().decode("latin-1")
    crates = set(re.findall(r"/registry/src/[\w.-]+/([\w.+-]+)/", card))
    assert crates
    assert {f"crates/{crate}/*" for crate in crates} <= {p.files[0] for p in paragraphs}
    [libbpf] = [p for p in paragraphs if p.files[0].endswith("/libbpf/src/*")]
    assert "Redistributions in binary form" in libbpf.license.text


def test_a_program_links_to_the_packaged_libraries(package, replay, tmp_path):
    root = package.parent / "root"
    build = "gcc", ROOT / "lib-clop/c/examples/receive.c", f"-I{root}/usr/include"
    run(*build, root / "usr/lib/libclop.a", "-lm", "-o", "static", cwd=tmp_path)
    assert run(tmp_path / "static") == PAYLOADS

    # A package that holds such a program comes to depend on ours.
    run(*build, root / "usr/lib/libclop.so", "-o", "shared", cwd=tmp_path)
    (tmp_path / "debian").mkdir()
    (tmp_path / "debian/control").touch()
    depends = run("dpkg-shlibdeps", "-O", f"-S{root}", "shared", cwd=tmp_path)
    assert b"nanet-emu (>= " in depends


def test_a_relative_prefix_with_a_space(replay, tmp_path):
    for _ in "first", "over the first":
        run(INSTALL, "--debug", "--no-build", "--prefix", "my tools", cwd=tmp_path)
    flags = pkg_config("--cflags", "--libs", prefix=tmp_path / "my tools")
    run("gcc", ROOT / "lib-clop/c/examples/receive.c", *flags, cwd=tmp_path)
    assert f"{tmp_path}/my tools/lib/libclop.so.1".encode() in run("ldd", tmp_path / "a.out")
    assert run(tmp_path / "a.out") == PAYLOADS


@pytest.mark.parametrize(
    "options", [[], ["--prefix"], ["--prefix=a,b"], ["--prefix=/dev/null/x"], ["--fast"]]
)
def test_bad_options_get_advice(tmp_path, options):
    done = attempt(INSTALL, *options, cwd=tmp_path, status=1)
    assert re.fullmatch(r"error: .+\nhelp: .+\n", done.stderr)
    assert not list(tmp_path.iterdir())


def test_the_other_commands_are_installed():
    for name in "nanet-bench", "nanet-fabric", "nanet-write", "rich-trigger":
        assert f"Usage: {name}".encode() in run(PREFIX / "bin" / name, "--help")
