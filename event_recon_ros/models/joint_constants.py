"""Constants that `joint`'s PyTorch definition and its CPU kernels share."""

# More events than this at one pixel in one step are a fault or flicker.
MAX_EVENT_COUNT = 10.0
MIN_LOG_IMAGE, MAX_LOG_IMAGE = -4.0, 2.0
IMAGE_GAIN, IMAGE_OFFSET = 0.45, 0.05
# Beside the stack, the U-Net sees the net polarity, the log image and the warp's innovation.
EXTRA_PLANE_COUNT = 3
FLOW_STRIDE = 4
MAX_FLOW_PX = 64.0
# Channels and stride of the log image, the event trace and the velocity in px per nominal step.
TRACKER_STATE_LAYOUT = ((1, 1), (1, 1), (2, FLOW_STRIDE))
# The trace's increment per event. It decays by a factor of e in a nominal step.
TRACE_PER_EVENT = 0.4
DAMPING, WIDE_DAMPING = 7e-4, 1.7e-4
MAX_UPDATE_PX = 4.0
# Sides of the Lucas-Kanade windows, in flow cells. The coarse one is in cells of 16 px.
NARROW_WINDOW, MEDIUM_WINDOW, WIDE_WINDOW, COARSE_WINDOW = 3, 7, 15, 5
# The weights of the tracker's coarse, wide, narrow and medium updates.
COARSE_GAIN, WIDE_GAIN, NARROW_GAIN, MEDIUM_GAIN = 0.5, 0.9, 0.55, 0.2
MOTION_FEATURE_COUNT = 28
# The motion head's channels are a gain for each of the tracker's seven candidates, and these two.
RESET, LOG_ERROR = 7, 8
MOTION_HEAD_COUNT = 16
RESET_BIAS = -6.0
# Where the reset marks the scene as static, the image is held by this power of it.
HOLD_POWER = 4
