# Copy this file, edit it and pass it as params_file. Under `/**` the keys apply in any namespace.
# `ros2 param describe NODE NAME` explains each parameter.
/**:
  ros__parameters:
    use_sim_time: false

    # The camera node. Under mains lighting, expose for a multiple of 10 ms (50 Hz) or 8.3 ms (60 Hz).
    # source: /dev/video0
    # calibration: /path/to/camera.yaml
    # width: 640
    # height: 480
    # fps: 30.0
    # exposure_ms: 20.0
    # gain: 0
    # white_balance: 4500
    # focus: 0
    # strobe_frames: 0

    # The pipeline.
    # use_camera: true
    # range_topics: [scan]
    # model: /path/to/model
    # reference: /path/to/reference
    # The speed limit, in metres and seconds. max_speed is the top speed of Nav2's controller.
    # speed: {max_speed: 1.0, min_speed: 0.3, braking: 1.0, reaction_time: 0.3, walking_speed: 1.5, robot_radius: 0.25}
    # `nlos thresholds` lists these.
    # thresholds: {detect: 5.0}
    # pose_topic: amcl_pose
    # x, y and yaw of each corner in the map, in metres and radians. Write every number with a point.
    # corner_pose: [4.2, 1.0, 1.57]
    # The camera's optical frame on the robot, as x y z qx qy qz qw: this one looks straight ahead.
    # camera_mount: [0.2, 0.0, 1.0, -0.5, 0.5, -0.5, 0.5]
