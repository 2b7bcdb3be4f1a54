"""The errors of the depth route that its network cannot know of."""

import numpy as np

from depthmark.models.spec import NUM_LANDMARKS

# The network learned its sigma on renders. Real faces differ from those in ways that stay with the
# person, by this much along each axis. It was measured on Kinect stills.
REAL_FACE_SIGMA_MM = 1.6

# Brows slide over bone, and lids over the eyeball, so the surface hardly shows where they are.
# This is the deviation of each point's unseen movement up or down.
UNSEEN_SIGMA_MM = np.zeros(NUM_LANDMARKS)
UNSEEN_SIGMA_MM[17:27] = 4.5
UNSEEN_SIGMA_MM[[37, 38, 43, 44]] = 4.5
UNSEEN_SIGMA_MM[[40, 41, 46, 47]] = 1.5

# Both together, as one deviation for all three axes.
BIAS_SIGMA_MM = np.sqrt(REAL_FACE_SIGMA_MM**2 + UNSEEN_SIGMA_MM**2 / 3).astype(np.float32)
