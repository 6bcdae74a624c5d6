"""Whole programs: with no GPU, and on the stand-in for the driver."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cuda
import pytest
from conftest import Card
from rig import PAYLOADS, ROOT, SANITIZE, build, run

SCRIPT = ROOT / "scripts/test-gpu"
DOUBLE = {"LD_LIBRARY_PATH": str(cuda.FOLDER)}
# Either there is no driver, or this hides its GPUs.
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def failure(*command: object, **environment: str) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 1, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def histogram(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = tmp_path_factory.mktemp("cu") / "histogram.cpp"
    text = (ROOT / "lib-clop/c/examples/histogram.cu").read_text()
    source.write_text(re.sub(r"(\w+)<<<(.*)>>>", r"launch(\1, \2)", text))
    headers = f"-I{ROOT}/lib-clop/tests/cuda-double/include", "-std=c++17"
    driver = "-Wl,--no-as-needed", str(cuda.FOLDER / "libcuda.so.1")
    return build(source, source.parent, *SANITIZE, *headers, *driver)


def test_the_cuda_example(replay: Card, histogram: Path) -> None:
    counts = Counter(PAYLOADS)
    lines = run(histogram, **DOUBLE).decode().splitlines()
    assert lines == [f"{value} {counts[value]}" for value in range(256)]


def test_a_driver_without_a_gpu(replay: Card, histogram: Path) -> None:
    said = failure(histogram, CUDA_DOUBLE_GPUS="0", **DOUBLE)
    assert re.search(r"cannot open GPU 0: cuInit answered CUDA_ERROR_NO_DEVICE.*\nhelp: ", said)


def test_no_gpu_is_no_fall_back(replay: Card) -> None:
    said = failure(sys.executable, "-c", "import clop; clop.Device().register_gpu(2, 64)", **NO_GPU)
    assert re.search(r"NoGpuError: cannot .*\nhelp: .*host memory", said)


def test_the_script_passes_on_the_double() -> None:
    assert run(SCRIPT, "--double").endswith(b"all passed\n")


def test_the_script_fails_without_a_gpu() -> None:
    said = failure(SCRIPT, **NO_GPU)
    assert re.search("cannot load the CUDA driver|CUDA_ERROR_NO_DEVICE", said)
