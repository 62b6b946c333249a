# Slows the robot for what the camera senses around the corner. For Nav2 Jazzy, 1.3.3 or later.
# It replaces the `collision_monitor` section of Nav2's stock parameters, and keeps all that is in it.
# If you have changed that section, add only the parts marked "nlos" to yours.
collision_monitor:
  ros__parameters:
    base_frame_id: base_footprint
    odom_frame_id: odom
    # nlos: set it to cmd_vel_limited to follow the speed limit through the watchdog node (recommended).
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    state_topic: collision_monitor_state
    transform_tolerance: 0.2
    source_timeout: 1.0
    base_shift_correction: true
    stop_pub_timeout: 2.0

    # nlos: the last name in each list.
    polygons: [FootprintApproach, AroundTheCorner]
    observation_sources: [scan, nlos]

    FootprintApproach:
      type: polygon
      action_type: approach
      footprint_topic: local_costmap/published_footprint
      time_before_collision: 1.2
      simulation_time_step: 0.1
      min_points: 6
      # nlos: each of your zones names its sources. By default a zone reads them all, and it would then stop
      # the robot for points that only say that the camera is blind.
      sources_names: [scan]
      visualize: false
      enabled: true

    # nlos: in the robot's frame, 7 m ahead and 6 m to either side, through the walls and into the hidden leg.
    # It must cover the site's search area from where the robot should start to slow down.
    AroundTheCorner:
      type: polygon
      points: "[[7.0, 6.0], [7.0, -6.0], [0.0, -6.0], [0.0, 6.0]]"
      action_type: slowdown
      slowdown_ratio: 0.3
      min_points: 4
      sources_names: [nlos]
      visualize: true
      polygon_pub_topic: around_the_corner
      # Set it to false if the robot follows the speed limit. Keep the source below in either case.
      enabled: true

    scan:
      type: scan
      topic: scan
      min_height: 0.15
      max_height: 2.0
      enabled: true

    # nlos: the source.
    nlos:
      type: pointcloud
      topic: nlos/obstacles
      # Every point counts, however high the robot's frame is above the floor.
      min_height: -3.0
      max_height: 3.0
      # The cloud keeps coming while the camera is blind or unplugged. It ends only if the nodes die, and
      # then Nav2 stops the robot until they are back. With 0.0 it would trust the last cloud for ever.
      source_timeout: 2.0
      enabled: true
