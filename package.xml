<?xml version="1.0"?>
<package format="3">
  <name>vicino</name>
  <version>0.2.0</version>
  <description>Exact, fast neighbourhood kernels and exported networks for robot and 3D perception</description>
  <!-- ROS requires an address, and the project has none. -->
  <maintainer email="vicino@example.invalid">The Vicino project</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>cmake</buildtool_depend>
  <build_depend>nlohmann-json-dev</build_depend>
  <!-- The build also needs cuda.h and nvrtc.h; see docs/cpp.md. -->

  <export>
    <build_type>cmake</build_type>
  </export>
</package>
