# NLOS_DATA is a directory with site.yaml and the camera's calibration; the model is kept there too.
#   docker compose -f docker/compose.yaml run --rm training
#   docker compose -f docker/compose.yaml up robot
name: nlos
services:
  robot:
    build:
      context: ..
      dockerfile: docker/runtime.Dockerfile
      args: ["ROS_DISTRO=${ROS_DISTRO:-jazzy}"]
    # NLOS_ARGUMENTS replaces the launch arguments. If it is empty, the nodes run with no model.
    command: ros2 launch nlos_perception live.launch.py ${NLOS_ARGUMENTS-model:=/data/model}
    # DDS finds the host's nodes over its network, and passes frames through its /dev/shm.
    network_mode: host
    ipc: host
    environment:
      - ROS_HOME=/tmp/ros
      # Whatever limits who can see the host's topics limits the camera's too.
      # `sudo` drops these variables, so the range falls back on this machine alone.
      - ROS_AUTOMATIC_DISCOVERY_RANGE=${ROS_AUTOMATIC_DISCOVERY_RANGE:-LOCALHOST}
      - ROS_DOMAIN_ID
      - ROS_LOCALHOST_ONLY
      - ROS_STATIC_PEERS
      - ROS_DISCOVERY_SERVER
      - ROS_SECURITY_ENABLE
      - ROS_SECURITY_STRATEGY
      - ROS_SECURITY_ENCLAVE_OVERRIDE
      - ROS_SECURITY_KEYSTORE=${ROS_SECURITY_KEYSTORE:+/host/keystore}
      # With another middleware than the host's, the nodes would be invisible to it.
      - RMW_IMPLEMENTATION
      # Inline XML, or a file below /data.
      - CYCLONEDDS_URI
      - ZENOH_CONFIG_OVERRIDE
      - ZENOH_ROUTER_CHECK_ATTEMPTS
      - ZENOH_SESSION_CONFIG_URI=${ZENOH_SESSION_CONFIG_URI:+/host/zenoh.json5}
      - FASTDDS_DEFAULT_PROFILES_FILE=${FASTDDS_DEFAULT_PROFILES_FILE:+/host/fastdds.xml}
      - FASTDDS_BUILTIN_TRANSPORTS
      - FASTRTPS_DEFAULT_PROFILES_FILE=${FASTRTPS_DEFAULT_PROFILES_FILE:+/host/fastrtps.xml}
    devices:
      - ${NLOS_CAMERA:-/dev/video0}:/dev/video0
    # Shared memory only reaches nodes that run as the same user.
    user: ${NLOS_USER:-1000:1000}
    group_add: [video]
    volumes:
      - ${NLOS_DATA:?set NLOS_DATA to the directory with site.yaml}:/data
      - ${ROS_SECURITY_KEYSTORE:-/dev/null}:/host/keystore:ro
      - ${FASTDDS_DEFAULT_PROFILES_FILE:-/dev/null}:/host/fastdds.xml:ro
      - ${FASTRTPS_DEFAULT_PROFILES_FILE:-/dev/null}:/host/fastrtps.xml:ro
      - ${ZENOH_SESSION_CONFIG_URI:-/dev/null}:/host/zenoh.json5:ro
    init: true
    restart: unless-stopped

  training:
    build: {context: .., dockerfile: docker/training.Dockerfile}
    profiles: [training]
    network_mode: none
    command: [train, site.yaml, --out, model]
    user: ${NLOS_USER:-1000:1000}
    volumes:
      - ${NLOS_DATA:?set NLOS_DATA to the directory with site.yaml}:/data
