"""The accuracy benchmarks on real recordings, photos and scans.

Read `kinect.py` first, since it is the simplest. The data sets are not distributed with depthmark.
"""
