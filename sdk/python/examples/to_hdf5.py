"""Saves the frames of `assemble`: nanet-emu run ... -- python to_hdf5.py frames.h5"""

import sys
from pathlib import Path

import h5py
import numpy as np

import clop


def create(path: Path) -> h5py.File:
    """Keeps an old file as NAME.~1~ and so on, as the card's commands do."""
    path = path.resolve()
    if path.is_file() and path.stat().st_size > 0:
        numbers = (name.name.removeprefix(f"{path.name}.~")[:-1] for name in path.parent.glob("*~"))
        highest = max((int(number) for number in numbers if number.isdecimal()), default=0)
        path.rename(f"{path}.~{highest + 1}~")
    return h5py.File(path, "w")


with clop.Device() as device, create(Path(sys.argv[1])) as file:
    if not any(stage["record_bytes"] for stage in device.stats()["stages"]):
        sys.exit("error: the card makes no frames\nhelp: give it `--stage assemble:...`")
    for buffer in device.register(max_records=1):
        frame = clop.Frame(buffer.data)
        columns = {"data": frame.array, "present": frame.present, "key": np.uint64(frame.key)}
        columns["bytes"] = np.uint64(frame.array.size)
        for name, value in columns.items():
            shape = value.shape
            if name not in file:
                unlimited = (None,) * (1 + len(shape))
                file.create_dataset(name, (0, *shape), value.dtype, maxshape=unlimited)
            # Frames may differ in length. The shorter ones end in zeros, which are not `present`.
            rows, *longest = file[name].shape
            file[name].resize((rows + 1, *map(max, longest, shape)))
            file[name][(rows, *map(slice, shape))] = value
