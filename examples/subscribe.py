"""Prints each nose tip. Start `depthmark live` first, and give its endpoint if you changed it."""

import sys

import depthmark

with depthmark.Subscriber(*sys.argv[1:]) as landmarks:
    for result in landmarks:
        print(result.frame_index, {face.id: face["nose_tip"] for face in result.faces}, flush=True)
