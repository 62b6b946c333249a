<?xml version="1.0"?>
<package format="3">
  <name>nlos_training</name>
  <version>0.3.0</version>
  <description>The nlos command: trains and evaluates models that see around corners.</description>
  <maintainer email="maintainers@users.noreply.nlos.example">The nlos maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>nlos_perception</exec_depend>

  <!-- requirements/command.txt and requirements/training.txt have the Python libraries. -->

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
