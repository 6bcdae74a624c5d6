"""Writes every record to stdout."""

import sys

import clop

with clop.Device() as device, device.register() as ring:
    for buffer in ring:
        sys.stdout.buffer.write(buffer.data)
