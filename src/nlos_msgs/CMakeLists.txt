cmake_minimum_required(VERSION 3.16)
project(nlos_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Array.msg
  msg/CellObservation.msg
  msg/CellObservations.msg
  msg/Classification.msg
  msg/Evidence.msg
  msg/Leg.msg
  msg/OccludedRegion.msg
  msg/PositionMeasurement.msg
  msg/SpeedLimit.msg
  msg/Status.msg
  msg/Track.msg
  msg/Tracks.msg
  DEPENDENCIES std_msgs
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
