# The locator network's output for one image, before filtering. Published only while a site's status is OBJECT.
std_msgs/Header header

# Index into the `model` parameter.
uint8 corner

# Since the previous measurement of the same track; 0 for its first.
float64 interval_s

# The network's input.
float32[] features

# For each object: x and y in metres, and their 2 x 2 covariance, row by row.
float32[] positions
float32[] covariances

# Of the site's classes, and last of "unknown".
float32[] log_probabilities
