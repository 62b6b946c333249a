# What the hidden object is. Published only while the status is OBJECT.
std_msgs/Header header

# One of `classes`, or "unknown".
string label

string[] classes
float32[] probabilities
