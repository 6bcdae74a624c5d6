"""Controls a GigE Vision camera with Aravis, and keeps its heartbeat. It needs Debian's Python.

aravis_client.py CAMERA receive FOLDER    saves 40 images, each under its block id
aravis_client.py CAMERA point HOST PORT   has the camera send there, until stdin ends
"""

import ipaddress
import sys
from pathlib import Path

import gi

gi.require_version("Aravis", "0.8")
from gi.repository import Aravis  # noqa: E402

address, mode, *rest = sys.argv[1:]
camera = Aravis.Camera.new(address)
camera.gv_set_packet_size_adjustment(Aravis.GvPacketSizeAdjustment.NEVER)
camera.gv_set_packet_size(1400)
if mode == "point":
    camera.set_integer("ArvGevSCDA", int(ipaddress.IPv4Address(rest[0])))
    camera.set_integer("ArvGevSCPHostPort", int(rest[1]))
    camera.start_acquisition()
    sys.stdin.read()
else:
    stream = camera.create_stream(None, None)
    for _ in range(40):
        stream.push_buffer(Aravis.Buffer.new_allocate(camera.get_payload()))
    camera.start_acquisition()
    for _ in range(40):
        buffer = stream.timeout_pop_buffer(30_000_000)
        if buffer.get_status() == Aravis.BufferStatus.SUCCESS:
            Path(rest[0], str(buffer.get_frame_id())).write_bytes(buffer.get_data())
camera.stop_acquisition()
