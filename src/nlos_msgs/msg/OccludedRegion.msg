# The hidden floor from which a person could reach the robot's path past one edge, in the odometry frame.

# Constant while the edge is tracked.
int64 id
string name
float64[2] edge

# 1 if the region is left of the robot's path, -1 if right.
int8 side

# For each point: x and y; the unit vector of its shortest walk to the path; that walk's length until visible.
float64[] points
float64[] directions
float64[] exit_distances_m
