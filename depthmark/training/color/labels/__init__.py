"""Label the free photos with models: 68 points, irises, pose and relief. Read `photos.py` first."""
