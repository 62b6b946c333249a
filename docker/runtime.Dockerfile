# The nodes, with no torch. From the repository's root: docker build -f docker/runtime.Dockerfile .
# jazzy, kilted or lyrical. It must be the distribution of the robot's other nodes.
ARG ROS_DISTRO=jazzy

FROM ros:${ROS_DISTRO}-ros-base AS build
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
WORKDIR /nlos
COPY launch launch
COPY config config
COPY src/nlos_msgs src/nlos_msgs
COPY src/nlos_perception src/nlos_perception
RUN source "/opt/ros/${ROS_DISTRO}/setup.bash" && colcon build --merge-install --install-base /opt/nlos

FROM ros:${ROS_DISTRO}-ros-core
# What ros-core lacks of package.xml, Nav2's messages, and the other middlewares. The base image fixes the versions.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends python3-numpy python3-pip \
        "ros-${ROS_DISTRO}-bond" "ros-${ROS_DISTRO}-nav2-msgs" "ros-${ROS_DISTRO}-tf2-msgs" \
        "ros-${ROS_DISTRO}-rmw-cyclonedds-cpp" "ros-${ROS_DISTRO}-rmw-zenoh-cpp" \
    && rm -rf /var/lib/apt/lists/*
# OpenCV's headless wheel is far smaller than python3-opencv with its desktop libraries.
# pip cannot upgrade what apt installed, so it installs beside it.
COPY requirements/robot.txt /tmp/
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --break-system-packages --ignore-installed -r /tmp/robot.txt opencv-python-headless
COPY --from=build /opt/nlos /opt/nlos
COPY docker/entrypoint.sh /
ENTRYPOINT ["/entrypoint.sh"]
# `ros2 launch` stops its nodes in order only on SIGINT.
STOPSIGNAL SIGINT
CMD ["ros2", "launch", "nlos_perception", "live.launch.py"]
