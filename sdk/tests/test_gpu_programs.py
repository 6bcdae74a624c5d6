"""Whole programs: with no GPU, and on the stand-in for the driver."""

import re
import sys
from collections import Counter
from pathlib import Path

import cuda
import pytest
from rig import PAYLOADS, ROOT, SANITIZE, attempt, build, run

SCRIPT = ROOT / "scripts/test-gpu"
DOUBLE = {"LD_LIBRARY_PATH": str(cuda.FOLDER)}
# Either there is no driver, or this hides its GPUs.
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def failure(*command: object, **environment: str) -> str:
    return attempt(*command, status=1, **environment).stderr


@pytest.fixture(scope="module")
def histogram(tmp_path_factory):
    source = tmp_path_factory.mktemp("cu") / "histogram.cpp"
    text = (ROOT / "lib-clop/c/examples/histogram.cu").read_text()
    source.write_text(re.sub(r"(\w+)<<<(.*)>>>", r"launch(\1, \2)", text))
    headers = f"-I{ROOT}/sdk/tests/cuda-double/include", "-std=c++17"
    driver = "-Wl,--no-as-needed", str(cuda.FOLDER / "libcuda.so.1")
    return build(source, source.parent, *SANITIZE, *headers, link=driver)


def test_the_cuda_example(replay, histogram):
    counts = Counter(PAYLOADS)
    lines = run(histogram, **DOUBLE).decode().splitlines()
    assert lines == [f"{value} {counts[value]}" for value in range(256)]


def test_a_driver_without_a_gpu(replay, histogram):
    said = failure(histogram, CUDA_DOUBLE_GPUS="0", **DOUBLE)
    assert re.search(r"cannot open GPU 0: cuInit answered CUDA_ERROR_NO_DEVICE.*\nhelp: ", said)


def test_no_gpu_is_no_fall_back(replay):
    said = failure(sys.executable, "-c", "import clop; clop.Device().register_gpu(2, 64)", **NO_GPU)
    assert re.search(r"NoGpuError: cannot .*\nhelp: .*host memory", said)


def test_the_script_passes_on_the_double():
    printed = run(SCRIPT, "--double", PYTHON="false").decode()
    assert re.search(r"check_python torch\n(not run.*\n)?\d+ steps passed\n$", printed)
    # Eight replays and three live runs.
    assert len(re.findall(r"^events +300 in .* 300 answered", printed, re.MULTILINE)) == 11


def test_the_script_goes_on_after_a_failure_and_fails_without_a_gpu():
    said = failure(SCRIPT, "--double", CUDA_DOUBLE_GPUS="0", PYTHON="false")
    assert "CUDA_ERROR_NO_DEVICE" in said
    assert re.search("failed: check_rust_example.*failed: time_live_chain 1,", said, re.DOTALL)


def test_the_folder_has_the_libraries_that_a_bare_machine_lacks():
    folder = cuda.FOLDER.parent
    found = run("ldd", folder / "nanet-emu", LD_LIBRARY_PATH=f"{folder}/lib").decode()
    assert all(f"=> {folder}/lib/{name}.so" in found for name in ("libelf", "libz"))


def test_the_cases_for_cupy_and_pytorch_run_with_a_stand_in(live):
    """This shows only that the cases themselves are sound. It runs on the folder's own package."""
    script = """
import contextlib, types, cuda, frameworks
def read(array):
    interface = array.__cuda_array_interface__
    if interface.get("strides"):
        table = interface | {"shape": (10 * interface["shape"][0] - 9,), "strides": None}
        return cuda.read(types.SimpleNamespace(__cuda_array_interface__=table))[::10]
    return cuda.read(array).view("u1")
stream, kept = cuda.Stream(), []
library = types.SimpleNamespace(
    takers=[read],
    on_side_stream=contextlib.nullcontext,
    copy_slowly=lambda array: array,
    to_list=lambda array: (read(array) if isinstance(array, cuda.Array) else array).tolist(),
    zeros=lambda rows: cuda.Array(rows, 16),
    capture=lambda array: kept.append(array) or cuda.graph_capture(stream.ptr),
)
for case in frameworks.CASES:
    case(library)
"""
    path = f"{cuda.FOLDER.parent}/python:{Path(__file__).parent}"
    run(sys.executable, "-c", script, PYTHONPATH=path)
