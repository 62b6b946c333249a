# The speed at which the robot can still stop for whoever could step out. The stamp is the scan's or image's.
# It comes several times a second, also with no images. If it stops coming, go no faster than `min_speed`.
std_msgs/Header header

# In m/s, from `min_speed` to `max_speed`. It is never 0.
float64 limit

# The parameters speed.min_speed and speed.max_speed.
float64 min_speed
float64 max_speed
