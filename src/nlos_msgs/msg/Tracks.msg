# Everyone in the hidden leg, the most urgent first. Published only while the status is OBJECT.
std_msgs/Header header
Track[] tracks
