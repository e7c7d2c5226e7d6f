"""The ROS 2 node. Only this package and `benchmark.ros` import ROS."""
