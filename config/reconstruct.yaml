# Every parameter of the node, at its default. Copy this file, edit it, and run
#   ros2 launch event_recon reconstruct.launch.py params_file:=my.yaml
# Each name is also a launch argument, and in the last two groups a flag of `event-recon run`.
/**:
  ros__parameters:
    # ---- The node ----

    # A recording to replay instead of subscribing to an event topic.
    bag: ""
    # Replay a simulated scene.
    demo: false
    # Replay speed, as a multiple of real time.
    rate: 1.0
    # Restart the replay when it ends.
    loop: false
    # Exit when the replay ends.
    exit_at_end: false
    # Start the replay paused, for ~/pause and ~/step.
    start_paused: false
    # Slow the replay down instead of skipping frames.
    lockstep: false
    # A downstream node's output. After each frame, the replay waits for a message with the frame's
    # stamp on this topic. It implies lockstep.
    lockstep_topic: ""
    # Publish /clock during a replay.
    publish_clock: true
    # Publish the recording's poses on /tf during a replay.
    publish_tf: true
    # Compute frames at the stamps of this topic, at hardware triggers (triggers), at a recording's
    # grayscale frames (frames), or at stamps that are multiples of shift_ms (clock). Empty computes
    # one every shift_ms from the first event.
    sync: ""
    # Configure and activate the lifecycle node at start-up.
    autostart: true
    # Seconds between diagnostics.
    diagnostics_period: 1.0
    # The CameraInfo topic.
    camera_info_topic: camera_info
    # The topic of the optical frame's PoseStamped.
    pose_topic: pose
    # The Odometry topic. The default also selects the only one on the graph.
    odometry_topic: odometry
    # The Imu topic, whose gyroscope refines the poses' rotation. Empty disables it.
    imu_topic: imu
    # The fixed frame of poses from /tf. If the camera is not below it, the root of the camera's
    # tree is used. Empty disables poses from /tf.
    odom_frame: odom
    # The outputs' frame. Empty selects the input's optical frame, or else
    # event_camera_optical_frame.
    frame_id: ""
    # A second name for the outputs' frame, linked to it on /tf_static. The launch files set it for
    # rviz and for YOLO's 3D boxes.
    frame_alias: ""
    # With camera stereo, the right camera's optical frame.
    right_frame_id: right_optical_frame
    # For the left camera of a pair: the right camera's node, such as /right/event_recon. Its images
    # add stereo depth. camera:=stereo sets it.
    stereo_partner: ""
    # For the right camera of a pair: the left camera's optical frame, to which /tf_static links
    # this one by the calibration's baseline. camera:=stereo sets it.
    stereo_left_frame: ""
    # ~/scan is parallel to this frame's xy plane if /tf_static links it to the camera. Otherwise
    # the camera is assumed to be level.
    base_frame: base_link
    # The lowest points in ~/scan, in metres above the camera.
    scan_min_height: -0.1
    # The highest points in ~/scan, in metres above the camera.
    scan_max_height: 0.5
    # The minimum range of ~/scan, in metres.
    scan_min_range: 0.1
    # The maximum range of ~/scan, in metres.
    scan_max_range: 10.0

    # ---- The input ----

    # Which camera of a pair. stereo reconstructs both, and gives depth without poses. Choices:
    # left, right, stereo.
    camera: left
    # The event topic. Empty picks the only one there is.
    topic: ""
    # With camera stereo, the right camera's event topic. Empty picks it by name.
    right_topic: ""
    # A ROS or Kalibr YAML file, or a calib.txt, to use instead.
    calibration: ""
    # Seconds to skip at the start of a recording. It may be changed while the node runs.
    start: 0.0
    # Seconds to read. 0 reads to the end.
    duration: 0.0
    # A file of poses, flow or depth to use before the recording's own.
    ground_truth: ""
    # The sensor's width in a recording. 0 finds it out.
    width: 0
    # The sensor's height in a recording. 0 finds it out.
    height: 0
    # The order of a text file's columns, such as x,y,p,t.
    columns: ""
    # The unit of the times in a text or array file. Choices: auto, s, ms, us, ns.
    time_unit: auto

    # ---- The reconstruction ----

    # A bundled model's name, or the path of a model file or of a FireNet or E2VID checkpoint.
    # Models with different outputs may be listed together, with commas. It may be changed while the
    # node runs.
    model: joint
    # What to compute. Choices: image, flow, depth, relative_depth, confidence, stack, flow_error,
    # moving_mask, time_to_contact.
    outputs: [image, flow, depth, relative_depth, confidence, stack, flow_error, moving_mask, time_to_contact]
    # Event time from one frame to the next. It may be changed while the node runs.
    shift_ms: 33.0
    # How the window is stacked: by time, by number, or as a voxel grid. auto is the model's own.
    # Choices: auto, sbt, sbn, voxel. It may be changed while the node runs.
    stacking: auto
    # The length of an sbt or voxel window. It may be changed while the node runs.
    window_ms: 33.0
    # The events in an sbn window. 0 is the model's own, such as 0.35 a pixel. It may be changed
    # while the node runs.
    window_events: 0
    # What a pixel keeps of its events in a channel. auto is sum for sbt and latest for sbn.
    # Choices: auto, sum, latest. It may be changed while the node runs.
    reduction: auto
    # Drop the events of pixels that fire far more than their neighbours.
    hot_pixels: true
    # Drop events with none at a neighbouring pixel in this time before. 0 drops none.
    background_ms: 0.0
    # The part of the sensor to use: left top width height, in pixels.
    roi: ""
    # Merge this many pixels each way into one.
    downscale: 1
    # Remove the lens distortion in the outputs, once it is known.
    rectify: false
    # A colour sensor's filter pattern, from its top left pixel. The image is then RGB. Choices:
    # none, rggb, bggr, grbg, gbrg.
    bayer: none
    # The bits in each value of the image. 32 is float, with white at 1 and no clipping. Choices: 8,
    # 16, 32.
    bits: "8"
    # The weight of the previous image, warped by the flow, in each new one. 0.6 suits cgan. It may
    # be changed while the node runs.
    smoothing: 0.0
    # Stretch the image's contrast and brighten its midtones, for display.
    tone_mapping: false
    # Where the model runs. auto is cuda if PyTorch has it. Choices: auto, cpu, cuda.
    device: auto
    # What runs the model. auto is onnxruntime on a CPU and torch on CUDA. Choices: auto,
    # onnxruntime, torch.
    backend: auto
    # CPU threads for the model. 0 is one, or two for a sensor of over 500,000 pixels.
    threads: 0
    # The size of the ring buffers, at 13 bytes an event.
    buffer_events: 4000000
    # Remove depth from motion near depth edges, where it is least accurate. False gives denser
    # depth.
    trim_depth_edges: true
    # Where the optical frame sits in the frame whose poses are given: x y z in metres, then a
    # quaternion x y z w. Empty takes it from /tf_static for an Odometry, and a PoseStamped as the
    # optical frame's own.
    camera_mount: ""
