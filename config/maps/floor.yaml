# A made-up floor with bends, tees, branches, a crossing and doorways, for the demo and the benchmarks.
image: floor.png
resolution: 0.05
origin: [0.0, 0.0, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
