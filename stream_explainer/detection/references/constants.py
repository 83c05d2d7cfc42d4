"""The detector's constants, each with its reason. The minimum effect for each role is in `rules.py`.

docs/reference-quality.md describes the data sets named here.
"""

from stream_explainer.time_conversion import SECOND_US

HOUR_US = 3600 * SECOND_US

# Evidence

SEGMENT_COUNT = 3
"""A window is read as the means of its thirds. An effect must hold in two or three, which no glitch does."""
NOISE_MULTIPLE = 4.0
"""In mean absolute deviations: 3.2 standard deviations, which Gaussian noise exceeds twice running in 2e6."""
RELEASE_SCORE = 0.5
"""Hysteresis: a raised metric is released at half the threshold, so a marginal fault does not flap."""
MIN_GROUP_SIZE = 3
"""With two nodes there is no majority to say which one is wrong."""
MAX_PEER_LAG_WINDOWS = 2
"""A window with a gap at its end closes one lateness after its peers', by when they are this far ahead."""
JOB_PEER_DIVISOR = 3
"""What one in three of a job's nodes does is the application..."""
CLUSTER_PEER_DIVISOR = 10
"""...and what one in ten of unrelated nodes does is an ordinary workload."""
PEER_DISTANCE_FRACTION = 0.6
"""Of the minimum effect, where other comparisons carry the evidence: a node can start below its peers."""
LOAD_CHANGE_FRACTION = 0.1
"""A change of load, power or fan speed this large explains heat. In steady jobs they vary by 1 to 5%."""
IO_RISE_FRACTION = 0.75
"""I/O at four times its baseline, with the CPUs idle, is a checkpoint and not a stall."""
MEMORY_RELEASE_FRACTION = 0.02
"""A hung program holds its memory. On quanah this excuses 20 of 22 idle jobs, which seem to have ended."""

# Baselines

JOB_STARTUP_US = 90 * SECOND_US
"""No workload rule applies for this long. In the lab, launcher and ranks idle in turn for up to 90 s."""
INFERRED_JOB_FACTOR = 4
"""With no job ids, load that rises, or memory that falls, by this factor marks the start of other work."""
MIN_BASELINE_WINDOWS = 3
"""A level must hold this long before leaving it counts; shorter ones are transitions between phases."""
LEVEL_MEMORY_US = 2 * HOUR_US
"""Time constant of a baseline: long beside the 20 minutes in which the failed cooling warmed its nodes."""
NOISE_MEMORY_WINDOWS = 32
"""Time constant of the noise, which estimates it to about 10%."""
ACCEPTANCE_US = 2 * HOUR_US
"""A harmless change is reported for this long and then becomes the baseline."""
FULL_ACCEPTANCE_SCORE = 4
"""An unusual level with a lower score is accepted in proportion sooner: at the threshold, in 30 minutes."""
MAX_RETAINED_WINDOWS = 8
"""In window lengths: a node that is healthy but never stable still refreshes its distractor this often."""

# Envelopes

MIN_ENVELOPE_WINDOWS = 24
"""The range of 24 independent levels spans about four standard deviations."""
ENVELOPE_HOURLY_DECAY = 0.05
"""Half of a range remains after 14 hours, so a daily cycle stays within the margin."""
PEAK_HOURLY_DECAY = 0.005
"""89% of a daily excursion remains on the next day, and 43% after a week."""
BURST_INTERVAL_US = 30 * SECOND_US
"""At this sampling interval or slower, two readings span a minute, which is long enough to be a fault."""
ZERO_CLEARANCE = 0.05
"""A metric whose lowest level is above this fraction of its highest does not normally approach 0..."""
DROP_FRACTION = 0.75
"""...so losing this fraction of the lowest level is anomalous, however wide its range."""

# Memory growth

GROWTH_POINTS = 7
"""Six increments: 90 s at 1 s sampling, which fits inside the two-minute leaks of lab and busy-node."""
GROWTH_STRIDES = (1, 2, 3, 6, 9, 18, 27, 54, 81, 162, 243)
"""Windows between points. Spans are at most a factor of 2 apart, up to 6 hours at 1 s sampling."""
GROWTH_STEADINESS = 0.4
"""An increment below this fraction of the median increment is a pause."""
FAST_GROWTH_US = 600 * SECOND_US
"""Growth over a shorter span may pause twice, and over a longer one once. With leaks planted throughout
busy-node, one pause finds 84% and two find 96%. Slow growth leaves time to wait for better evidence."""
SLOW_GROWTH_FACTOR = 3
"""Slow growth must be up to this many times larger. Healthy jobs on quanah add 5% in their last hour."""
LONG_PLATEAU_US = 1800 * SECOND_US
"""After a plateau this long a job has finished allocating, so growth from it is new whatever its span."""
MAX_TIME_TO_FULL_US = 48 * HOUR_US
"""Growth that would take longer to fill the whole memory outlasts the usual limit on a job's run time."""
EXHAUSTION_HORIZON_US = 6 * HOUR_US
"""Growth from a job's start, or on all its nodes, is raised only if memory runs out within this time. On
quanah, dozens of jobs a day grow steadily from their start, and most level off."""
NEARLY_FULL_FRACTION = 0.95
"""With no known capacity, this fraction of the highest level in the cluster counts as exhaustion."""

# Signals that need no reference

MIN_VARYING_WINDOWS = 24
"""Readings are stale only on a node where this many windows in a row had some change."""
REBOOT_LOOP_COUNT = 3
"""An update can take two reboots."""
REBOOT_LOOP_UPTIME_SECONDS = 3600
"""A node that has been up this long has left the loop."""

# State

EVICTION_US = 24 * HOUR_US
"""The state of a node that is absent for this much stream time is dropped."""
RETAINED_WINDOW_BYTES = 3072
"""The part of a node's 8 KiB of state that its distractor may take."""
MAX_LATE_PEER_COLUMNS = 128
"""Recent levels of this many metrics with a role are kept for late peers, at 10 bytes each."""
MAX_MAGNITUDE = 1e30
"""Readings are clipped to this, so that float32 differences and sums stay finite."""
