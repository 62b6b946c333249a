# The rectify node's output for one image: one entry for each corner ahead, or a single one.
# When a site's background model has just been acquired, it also has the frames of that acquisition.
std_msgs/Header header
CellObservation[] observations
