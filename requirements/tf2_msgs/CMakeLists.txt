# No wheel has tf2_msgs. This builds its one message that the nodes use, for the wheels' environment only.
cmake_minimum_required(VERSION 3.16)
project(tf2_msgs)

# The libraries stay off the library path, where they could be taken for those of the real package.
string(APPEND CMAKE_INSTALL_PREFIX /tf2_msgs)
set(CMAKE_INSTALL_RPATH ${CMAKE_INSTALL_PREFIX}/lib)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(PYTHON_INSTALL_DIR ../lib/python${Python3_VERSION_MAJOR}.${Python3_VERSION_MINOR}/site-packages CACHE INTERNAL "")

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME} msg/TFMessage.msg DEPENDENCIES geometry_msgs)
# rclpy opens these by name alone, which finds them only if they are loaded already.
target_link_libraries(tf2_msgs__rosidl_typesupport_c PRIVATE -Wl,--no-as-needed
  tf2_msgs__rosidl_typesupport_fastrtps_c tf2_msgs__rosidl_typesupport_introspection_c
)
ament_package()
