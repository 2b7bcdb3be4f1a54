"""Writes small videos of the demo, with sound, for the tests of readers and of the overlay."""

from fractions import Fraction

import av
import numpy as np
from helpers import DEMO

SMALL = np.ascontiguousarray(DEMO["color"][:, 60:180:2, 152:272:2])
CODECS = {
    ".avi": ("libx264", "pcm_s16le"),
    ".flv": ("libx264", "aac"),
    ".mkv": ("libx264", "aac"),
    ".mov": ("libx264", "aac"),
    ".mp4": ("libx264", "aac"),
    ".mpg": ("mpeg2video", "mp2"),
    ".ts": ("libx264", "aac"),
    ".webm": ("libvpx", "libopus"),
}
BEEP_S = 0.8


def write_video(path, images=SMALL[:60], sound_s=0, start_s=0, sound_start_s=0, prepare=None):
    """A video at 30 Hz with a key frame in every ten. Its sound is silent but for a beep."""
    video_codec, audio_codec = CODECS[path.suffix]
    options = {".mp4": {"movflags": "faststart"}, ".mkv": {"cluster_time_limit": "300"}}
    with av.open(str(path), "w", container_options=options.get(path.suffix, {})) as file:
        quality = {"crf": "12"} if video_codec == "libx264" else {"b": "1M"}
        stream = file.add_stream(video_codec, 30, {"g": "10", **quality})
        codec = stream.codec_context
        codec.height, codec.width = images[0].shape[:2]
        codec.pix_fmt, codec.thread_count = "yuv420p", 1
        if prepare:
            prepare(stream)
        if sound_s:
            sound = file.add_stream(audio_codec, 48_000, layout="mono")
            times_s = sound_start_s + np.arange(round(sound_s * 48_000)) / 48_000
            wave = np.sin(times_s * 6000) * (np.abs(times_s - BEEP_S - 0.05) < 0.05) / 2
            frame = av.AudioFrame.from_ndarray(wave[None].astype("f4"), "fltp", "mono")
            frame.sample_rate, frame.pts = 48_000, round(sound_start_s * 48_000)
            frame.time_base = Fraction(1, 48_000)
            file.mux(sound.encode(frame) + sound.encode())
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = number + round(start_s * 30), Fraction(1, 30)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def read_sound(path):
    """When the beep starts and when the sound ends, in seconds from the start of the file."""
    with av.open(str(path)) as file:
        start_s, beep_s = (file.start_time or 0) / 1e6, None
        for frame in file.decode(audio=0):
            samples = frame.to_ndarray()[0] / (2**15 if "s16" in frame.format.name else 1)
            if beep_s is None and (loud := np.flatnonzero(np.abs(samples) > 0.2)).size:
                beep_s = frame.time + loud[0] / frame.sample_rate - start_s
        return beep_s, frame.time + frame.samples / frame.sample_rate - start_s
