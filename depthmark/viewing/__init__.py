"""Shows results to people: the live page in a browser, and the overlay video.

Read page.py first. It decides what the live page says, from the results that history.py keeps.
server.py serves it to this computer alone, and static/ holds what runs in the browser. scene.py,
maps.py and advice.py describe one frame, and events.py writes the tasks that the operator marks.
overlay.py writes the video, with the frames that drawing.py draws and soundtrack.py's sound.
"""
