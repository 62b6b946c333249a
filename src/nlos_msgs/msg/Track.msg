# The hidden object's motion on the floor, in the corner's frame. Published only while the status is OBJECT.
std_msgs/Header header

# Constant while the object is tracked.
uint32 id

# x, y in metres, then their rates in metres a second.
float64[4] state

# Of `state`, row by row.
float64[16] covariance

# While driving, when tracks are in the map or odometry frame: the occluded region, and the seconds until the
# object can reach the robot's path, at its own speed or at least at walking speed. Otherwise empty and -1.
string blind_spot
float64 due -1.0
