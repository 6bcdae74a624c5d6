"""clop.hpp, and the package for CMake."""

import shutil
import subprocess
from pathlib import Path

import pytest
from rig import PAYLOADS, PREFIX, ROOT, SANITIZE, build, run

WRAPPER = Path(__file__).with_name("wrapper.cpp")


def test_the_wrapper(tmp_path):
    run(build(WRAPPER, tmp_path, *SANITIZE, package="clop-testing"))


@pytest.mark.parametrize(("compiler", "standard"), [("g++", "c++20"), ("clang++", "c++17")])
def test_the_header_is_clean_under_stricter_warnings(compiler, standard):
    warnings = "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"
    options = f"-std={standard}", "-fsyntax-only", f"-I{PREFIX}/include"
    run("ccache", compiler, *options, *warnings, WRAPPER)


def configure(folder, version, prefix):
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(receive C)
        find_package(clop {version} REQUIRED)
        find_package(clop REQUIRED)
        foreach(target clop static testing na62)
          add_executable(with_${{target}} "{ROOT}/lib-clop/c/examples/receive.c")
          target_link_libraries(with_${{target}} clop::${{target}})
        endforeach()""")
    command = "cmake", "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}"
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_cmake_finds_a_prefix_that_has_moved(replay, tmp_path):
    moved = tmp_path / "my tools"
    for part in "include", "lib":
        shutil.copytree(PREFIX / part, moved / "usr" / part, symlinks=True)
    (moved / "lib").symlink_to("usr/lib")
    done = configure(tmp_path, "0.1", moved)
    assert done.returncode == 0, done.stderr
    run("cmake", "--build", "build", cwd=tmp_path)
    assert f"{moved}/usr/lib/libclop.so.1".encode() in run("ldd", tmp_path / "build/with_clop")
    assert b"libclop" not in run("ldd", tmp_path / "build/with_static")
    assert run(tmp_path / "build/with_clop") == PAYLOADS


def test_cmake_refuses_too_old_a_release(tmp_path):
    assert 'requested version "99"' in " ".join(configure(tmp_path, "99", PREFIX).stderr.split())
