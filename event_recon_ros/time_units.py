"""Units of time."""

NS_PER_MS = 1_000_000
NS_PER_S = 1_000_000_000
# The default interval between frames, and the unit of time inside `joint`.
NOMINAL_STEP_NS = 33 * NS_PER_MS
NOMINAL_STEP_S = NOMINAL_STEP_NS / NS_PER_S
