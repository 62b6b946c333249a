# No wheel has nav2_msgs. This builds its two messages that the nodes use, for the tests only.
cmake_minimum_required(VERSION 3.16)
project(nav2_msgs)

# The libraries stay off the library path, where they could be taken for those of the real package.
string(APPEND CMAKE_INSTALL_PREFIX /nav2_msgs)
set(CMAKE_INSTALL_RPATH ${CMAKE_INSTALL_PREFIX}/lib)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(PYTHON_INSTALL_DIR ../lib/python${Python3_VERSION_MAJOR}.${Python3_VERSION_MINOR}/site-packages CACHE INTERNAL "")

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME} msg/CostmapFilterInfo.msg msg/SpeedLimit.msg DEPENDENCIES std_msgs)
# rclpy opens these by name alone, which finds them only if they are loaded already.
target_link_libraries(nav2_msgs__rosidl_typesupport_c PRIVATE -Wl,--no-as-needed
  nav2_msgs__rosidl_typesupport_fastrtps_c nav2_msgs__rosidl_typesupport_introspection_c
)
ament_package()
