# The evidence on one corner of a site, or on one occluded region ahead of a driving robot.

# As in Status.
string status
string reason
string reference
string basis

# At a site: index into the `model` parameter, index of the model's lighting, and the signal-to-noise ratio
# relative to its coverage map.
uint8 corner
uint8 lighting
float32 sensitivity

# The camera's x, y and yaw in the corner's or the odometry frame. Empty unless the pose is trusted.
float64[] viewpoint

# While driving: the region and its name.
string blind_spot
OccludedRegion[<=1] region

# For each of the region's points: the evidence for a person who walks there, the probability that such a
# person would be detected, and whether the camera proves that nobody walks there. Only that raises the limit.
float32[] log_likelihood_ratio
float32[] detection_probability
bool[] is_motionless
Track[<=1] track

# How the rectify node should update its background model; empty keeps it.
string update
Array[] update_arrays
