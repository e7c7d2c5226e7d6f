ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base
# The arguments of `pip install`. "." adds the file readers.
ARG REQUIREMENTS="-r requirements-node.txt"

# The node needs the type of its input topic. Add other message packages here.
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-venv ros-${ROS_DISTRO}-event-camera-msgs \
 && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH
COPY . /workspace/src/event_recon
WORKDIR /workspace
RUN /usr/bin/python3 -m venv --system-site-packages /opt/venv \
 && (cd src/event_recon && pip install --no-cache-dir ${REQUIREMENTS}) \
 && . /opt/ros/${ROS_DISTRO}/setup.sh \
 && colcon build --packages-select event_recon

ENTRYPOINT ["bash", "-c", "source /workspace/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "event_recon", "reconstruct.launch.py"]
