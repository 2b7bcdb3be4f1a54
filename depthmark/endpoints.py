"""Where the processes meet unless told otherwise."""

DEFAULT_PUBLISH = "tcp://127.0.0.1:5556"
DEFAULT_FRAMES = "tcp://127.0.0.1:5555"
