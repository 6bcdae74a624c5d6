"""What `inspect` suggests for the traffic of the other tests here, against their recipes."""

import importlib
import json
from pathlib import Path

import pytest
from rig import CARD, ROOT, run, under_card, write_capture
from traffic import real_path

import clop

# For each recipe: the test that makes its traffic, and words of the advice if that does not
# give the recipe's records, as the guide explains.
CASES = {
    "dca1000": ("dca1000.test_frames_of_a_radar_at_10_hz", "assemble:at=u32le@4,skip=10,bytes=N"),
    "ejfat": ("ejfat.test_events_of_two_data_ids_from_ports_in_turn", None),
    "gige-vision": (
        "gige_vision.test_images_and_their_leaders_across_the_wrap",
        "slot=(u16be@6-1),slots=193,skip=8,size=1364,take=length-8",
    ),
    "jungfrau": ("jungfrau.test_images_of_two_acquisitions", None),
    "km3net-clb": ("km3net_clb.test_slices_of_a_string_of_modules", "parts=any"),
    "mark5b": ("mark5b.test_samples_are_those_of_baseband_across_midnight", "reorder:key=u32le@4"),
    "ouster": (
        "ouster.test_frames_are_those_of_the_sdk_across_the_wrap",
        "key=u16le@2,slot=u16le@40/16,slots=64,skip=0",
    ),
    "rtp-two-paths": ("rtp_two_paths.test_each_path_fills_the_gaps_of_the_other", None),
    "spead": ("spead.test_the_item_pointers_lead_to_the_values_of_spead2", None),
    "vdif": (
        "vdif.test_samples_are_those_of_baseband_across_a_second",
        "key=u8@0*1600+u16le@4,slot=u8@14,slots=8,skip=32,size=5000",
    ),
    "vita49": ("vita49.test_samples_are_those_of_tshark", "slot=u32be@4"),
    "vmm3-srs": ("vmm3_srs.test_counters_that_wrap", None),
}


class Captured(Exception):
    """Ends a test at the point where it would play its traffic."""


def traffic_of(name: str, faults: str, folder: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    def play(_recipe, traffic, *_, **__):
        is_file = isinstance(traffic, Path)
        raise Captured(traffic if is_file else write_capture(folder / "in.pcap", traffic))

    module, test = name.split(".")
    module = importlib.import_module(f"test_{module}")
    monkeypatch.setattr(module, "play", play)
    if faults == "loss":
        monkeypatch.setattr(module, "disorder", lambda datagrams, *_: datagrams)
    with pytest.raises(Captured) as captured:
        getattr(module, test)(None if faults == "none" else 1, folder)
    return captured.value.args[0]


def inspect(capture: Path, *options: str) -> dict:
    return json.loads(run(CARD, "inspect", "--json", capture, *options))


def stages_of(recipe: str, capture: Path) -> list[str]:
    """Without its `array`, since traffic does not show the samples' type."""
    stages = inspect(capture, f"--config={ROOT}/recipes/{recipe}.toml")["trial"]["stages"]
    return [stage["spec"] for stage in stages if stage["name"] != "array"]


def output(capture: Path, stages: list[str], folder: Path) -> list[bytes]:
    """The records, or the frames without their trailers, whatever the order of their sources."""
    card = under_card(f"--channel=pcap:{capture}", *(f"--stage={stage}" for stage in stages))
    receiver = "recv", "--buffers=4", "--out=-", "--records=rows"
    data, records = memoryview(run(*card, CARD, *receiver, cwd=folder)), []
    for row in map(json.loads, (folder / "rows").read_text().splitlines()):
        record, data = data[: row["length"]], data[row["length"] :]
        is_frame = stages[-1].startswith("assemble")
        records.append(bytes(clop.Frame(record).array if is_frame else record))
    assert records
    return sorted(records)


@pytest.mark.parametrize("faults", ["none", "loss"])
@pytest.mark.parametrize("recipe", CASES)
def test_it_gives_the_recipes_records_or_is_unsure(recipe, faults, tmp_path, monkeypatch):
    test, words = CASES[recipe]
    capture = traffic_of(test, faults, tmp_path, monkeypatch)
    report = inspect(capture)
    if words:
        assert report["doubts"] and words in " ".join(report["suggestion"] + report["doubts"])
    else:
        wanted = output(capture, stages_of(recipe, capture), tmp_path)
        assert output(capture, report["suggestion"], tmp_path) == wanted, report["suggestion"]


@pytest.mark.parametrize("recipe", CASES)
def test_it_is_unsure_of_traffic_that_is_far_out_of_order(recipe, tmp_path, monkeypatch):
    assert inspect(traffic_of(CASES[recipe][0], "disorder", tmp_path, monkeypatch))["doubts"]


@pytest.mark.parametrize(
    ("name", "stage", "is_sure"),
    [
        ("vmm_example.pcapng", "reorder:key=u32be@0", True),
        ("vmm_example_pad.pcapng", "reorder:key=u32be@0", True),
        ("vmm_example_triggered_mode.pcapng", "reorder:key=u32be@0", True),
        ("velodyne_hdl32.pcap", "sort:key=u32le@-6", False),
        # It has a single frame, so only the slot shows.
        ("ouster_OS-1-32-G_v2.1.1_1024x10.pcap", "reorder:key=u16le@8/16", False),
    ],
)
def test_real_captures(name, stage, is_sure):
    report = inspect(real_path(name))
    assert (report["suggestion"][-1], not report["doubts"]) == (stage, is_sure)
