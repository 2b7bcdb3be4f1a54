"""Prints each nose tip. Start `depthmark live` first, and give its endpoint if you changed it."""

import sys

import depthmark

with depthmark.Subscriber(*sys.argv[1:]) as landmarks:
    for result in landmarks:
        for face in result.faces:
            if face.points_mm is not None:
                print(result.frame_index, face.id, face.points_mm[30], flush=True)
