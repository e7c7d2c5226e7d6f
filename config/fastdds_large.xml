<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS shares 512 kB of memory by default, and drops larger best-effort messages.
     The publisher's segment size applies, so give this file to the camera's driver too:
       export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/fastdds_large.xml   # Humble, Jazzy
       export FASTDDS_DEFAULT_PROFILES_FILE=/path/to/fastdds_large.xml    # Kilted and later
     It adds a shared-memory transport, and does not change the network transports. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <maxMessageSize>8388608</maxMessageSize>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="event_recon" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
