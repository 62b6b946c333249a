# A detector's result for one image. A detector of your own needs to fill in only `status`.

# Of the most urgent entry of `legs`. The stamp is the image's.
Status status

# One entry for each corner or occluded region, the most urgent first.
Leg[] legs

# At a site, while the status is OBJECT: the networks' input.
float32[] features

# The frame's median as a fraction of full scale, the frame at working size, and its change of log intensity.
float32 exposure
Array thumbnail
Array change
