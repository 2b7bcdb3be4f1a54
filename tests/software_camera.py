"""The RealSense SDK's software device, standing in for a D400."""

import threading
import time
from pathlib import Path

import numpy as np
import pyrealsense2 as rs
from helpers import DEMO

from depthmark.geometry import rigid_transform, rotation_from_angles, square_pinhole

DEPTH_SIZE, COLOR_SIZE = (424, 240), (640, 360)
UNIT_M = 0.0001  # the D405's, so that a unit taken for granted shows
COLOR_K = square_pinhole(480, 330, 170)
DISTORTION = [0.1, -0.2, 0.002, -0.001, 0.05]
DEPTH_TO_COLOR = rigid_transform(rotation_from_angles(4, -2, 3), [30, -4, 2])

_KINDS = {
    "depth": (rs.stream.depth, rs.format.z16, 2),
    "infrared": (rs.stream.infrared, rs.format.y8, 1),
    "color": (rs.stream.color, rs.format.rgb8, 3),
}
MODES = [("depth", DEPTH_SIZE, 30), ("infrared", DEPTH_SIZE, 30), ("color", COLOR_SIZE, 30)]


def lens(K, size, distortion):
    k = rs.intrinsics()
    k.width, k.height = size
    k.fx, k.fy, k.ppx, k.ppy = K[0, 0], K[1, 1], K[0, 2], K[1, 2]
    k.model, k.coeffs = rs.distortion.brown_conrady, distortion
    return k


class SoftwareCamera:
    def __init__(self, serial="111", usb="3.2", modes=MODES):
        self.device = rs.software_device()
        self.device.register_info(rs.camera_info.serial_number, serial)
        self.device.register_info(rs.camera_info.usb_type_descriptor, usb)
        stereo, rgb = self.device.add_sensor("Stereo Module"), self.device.add_sensor("RGB Camera")
        stereo.add_read_only_option(rs.option.depth_units, UNIT_M)
        switch = rs.option_range()
        switch.min, switch.max, switch.step, switch.default = 0, 1, 1, 1
        rgb.add_option(rs.option.auto_exposure_priority, switch)
        self.streams = {}
        for uid, (field, size, fps) in enumerate(modes):
            video, sensor = rs.video_stream(), rgb if field == "color" else stereo
            video.type, video.fmt, video.bpp = _KINDS[field]
            video.uid, video.index, video.fps = uid, int(field == "infrared"), fps
            video.width, video.height = size
            optics = (COLOR_K, size, DISTORTION) if field == "color" else (DEMO["K"], size, [0] * 5)
            video.intrinsics = lens(*optics)
            self.streams[field] = sensor, sensor.add_video_stream(video, True)
        if "color" in self.streams:
            extrinsics = rs.extrinsics()
            extrinsics.rotation = DEPTH_TO_COLOR[:3, :3].T.ravel().tolist()
            extrinsics.translation = (DEPTH_TO_COLOR[:3, 3] / 1000).tolist()
            self.streams["depth"][1].register_extrinsics_to(self.streams["color"][1], extrinsics)

    def emit(self, number, timestamp_ms, domain=rs.timestamp_domain.hardware_clock, fields=None):
        """Frame `number` of the demo. Colour and infrared are filled with that number."""
        for field in fields or self.streams:
            sensor, profile = self.streams[field]
            video = profile.as_video_stream_profile()
            bytes_per_px = _KINDS[field][2]
            if field == "depth":
                pixels = DEMO["depth"][number % len(DEMO["depth"])] * np.uint16(10)
            else:
                pixels = np.full(
                    (video.height(), video.width(), bytes_per_px), number % 256, np.uint8
                )
            frame = rs.software_video_frame()
            frame.profile, frame.pixels, frame.depth_units = video, pixels, UNIT_M
            frame.bpp, frame.stride = bytes_per_px, video.width() * bytes_per_px
            frame.frame_number, frame.timestamp, frame.domain = number, timestamp_ms, domain
            sensor.on_video_frame(frame)

    def record(self, path, emissions):
        """Through the SDK's own recorder. Each emission is a dict of `emit`'s arguments."""
        recorder = rs.recorder(str(path), self.device)
        sensors = {id(sensor): sensor for sensor, _ in self.streams.values()}.values()
        for sensor in sensors:
            sensor.open([profile for owner, profile in self.streams.values() if owner is sensor])
            sensor.start(lambda frame: None)
        for arguments in emissions:
            self.emit(**arguments)
            time.sleep(0.005)  # the recorder drops what it has no time for
        for sensor in sensors:
            sensor.stop()
            sensor.close()
        del recorder


class Port:
    """A USB port with a camera that streams at 30 Hz. Files in `control` inject faults."""

    def __init__(self, control: Path, serial):
        self._control, self._serial, self._camera = control, serial, None
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._stream, daemon=True)
        self._thread.start()

    def _has(self, fault):
        return (self._control / fault).exists()

    def devices(self):
        if self._has("unplugged"):
            self._camera = None  # every handle dies with the plug
            return []
        self._camera = self._camera or SoftwareCamera(self._serial)
        return [self._camera.device]

    def _stream(self):
        number, start_s = 0, time.monotonic()
        while not self._ended.wait(max(start_s + number / 30 - time.monotonic(), 0)):
            number, camera = number + 1, self._camera
            if camera and not self._has("unplugged") and not self._has("stalled"):
                clock_ms = time.time() * 1000 - 4_294_967 * self._has("clock-wrapped")
                clock_ms += 3_600_000 * self._has("clock-jumped")
                camera.emit(number, clock_ms, rs.timestamp_domain.global_time)

    def close(self):
        self._ended.set()
        self._thread.join()
