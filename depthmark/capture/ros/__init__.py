"""Reads ROS 1 and ROS 2 bags, and so any camera that has a ROS driver.

Read `reader.py` first: it turns a bag's messages into frames. `bag.py` opens the containers,
`topics.py` chooses what to play, and `images.py` and `calibration.py` decode the messages.
"""
