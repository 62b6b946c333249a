# One frame's measurement of n surface cells. It mirrors nlos_perception.corner.observation.CellObservation.

# "fixed", "site" or "driving".
string mode

# Index into the `model` parameter.
uint8 corner_index

# Why the frame has no cells, as in Status.reason; otherwise empty.
string fault
string fault_detail

# The frame adds no information, so the previous evidence stands.
bool is_repeat

# The user has called nlos/retake_reference.
bool is_reference_requested

# One entry for each cell. `change` is of the log intensity over `baseline_s`, and `variance` is of `change`.
Array log_intensity
Array change
Array variance
Array is_valid
float64 baseline_s

# Against the background model, if the mode has one.
Array background_change

# Where known, in the site's or the odometry frame: n x 3, n x 3, and the 4 x 4 pose of the optical frame.
Array positions
Array normals
Array camera_pose
OccludedRegion[] regions

# Further arrays, by name, from which the mode builds its nuisance patterns and templates.
Array[] covariates

# The frame at working size, and its median as a fraction of full scale.
Array thumbnail
float64 exposure
