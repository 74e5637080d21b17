<!-- The link values that the DFKI Underactuated Robotics Lab gives for its design C.1. -->
<mujoco model="double_pendulum">
  <default>
    <joint axis="0 1 0"/>
  </default>
  <worldbody>
    <body name="upper">
      <joint name="shoulder"/>
      <inertial mass="0.52346" pos="0 0 -0.2" diaginertia="0.010949 0.010949 0.0001"/>
      <body name="lower" pos="0 0 -0.2">
        <joint name="elbow"/>
        <inertial mass="0.62557" pos="0 0 -0.25569" diaginertia="0.009971 0.009971 0.0001"/>
      </body>
    </body>
  </worldbody>
</mujoco>
