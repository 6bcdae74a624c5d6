"""Saves the frames of `assemble`: nanet-emu run ... -- python to_hdf5.py frames.h5"""

import sys

import h5py
import numpy as np

import clop

with clop.Device() as device, h5py.File(sys.argv[1], "w") as file:
    if not any(stage["record_bytes"] for stage in device.stats()["stages"]):
        sys.exit("error: the card makes no frames\nhelp: give it `--stage assemble:...`")
    for buffer in device.register_all(max_records=1):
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
