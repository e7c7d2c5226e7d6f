# An obstacle layer on the node's scan. Merge it into the local costmap of your Nav2 parameters.
# /tf_static must link base_link to the camera's optical frame.
local_costmap:
  local_costmap:
    ros__parameters:
      plugins: [obstacle_layer, inflation_layer]
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        observation_sources: event_camera
        event_camera:
          topic: /event_recon/scan
          data_type: LaserScan
          marking: true
          clearing: true
          # +inf means that the nearest point is beyond scan_max_range. NaN is unknown, and neither
          # marks nor clears.
          inf_is_valid: true
          # The scan lies at the camera's height, which must be within these limits.
          min_obstacle_height: 0.0
          max_obstacle_height: 2.0
          obstacle_max_range: 4.0
          raytrace_max_range: 5.0
          # Without depth there is no scan, and after this many seconds the costmap is not current.
          # Depth from motion needs motion: with no other range sensor, a robot at rest could not
          # start. Use 0.0, which disables the check, only if another sensor covers the path.
          expected_update_rate: 0.5
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
