"""Real-time operation, free of ROS: the inference worker and the paced player."""
