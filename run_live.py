"""Start capture and engine, and publish landmarks. The same as `depthmark live`."""

import sys

if __name__ == "__main__":
    from depthmark.cli.main import main

    main(["live", *sys.argv[1:]])
