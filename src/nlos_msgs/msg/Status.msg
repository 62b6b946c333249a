# Whether someone is hidden near the robot's path. The stamp is the image's, or the scan's if there is no camera.
# The frame is the corner's at a site, and the map's or the odometry's on a driving robot.
std_msgs/Header header

# CLEAR is a safety claim. It applies to the covered area only, and means what `basis` says.
string OBJECT=object
string CLEAR=clear
string BLIND=blind
# Nobody could hide near the robot's path.
string INACTIVE=inactive
string status

# Empty while CLEAR. The words before a colon are a fixed keyword.
string reason

# Origin of the background model: start-up, request, saved, recovered, minimum or mean. Empty while there is none.
string reference

# The background model is verified to be empty, so CLEAR means that nobody is there.
string PRESENCE=presence
# It is not, so CLEAR means that nobody moves there and nobody was seen to stop there.
string MOTION=motion
string basis

# For a fixed camera, while OBJECT: the peak of the change, as fractions of the image's width and height.
float32[] where

# While driving: the name of the most urgent occluded region.
string blind_spot
