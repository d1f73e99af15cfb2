<!-- A plain humanoid with 23 hinges, for examples and tests. Angles are in degrees. -->
<mujoco model="sample_humanoid">
  <default>
    <joint armature="0.02" damping="1"/>
    <geom type="capsule"/>
    <motor ctrlrange="-100 100"/>
  </default>
  <worldbody>
    <body name="pelvis" pos="0 0 0.83">
      <freejoint/>
      <geom size="0.07" fromto="0 -0.04 0 0 0.04 0"/>
      <body name="left_thigh" pos="0 0.1 -0.08">
        <joint name="left_hip_pitch" axis="0 1 0" range="-140 60"/>
        <joint name="left_hip_roll" axis="1 0 0" range="-30 80"/>
        <joint name="left_hip_yaw" axis="0 0 1" range="-80 80"/>
        <geom size="0.05" fromto="0 0 -0.05 0 0 -0.3"/>
        <body name="left_shin" pos="0 0 -0.35">
          <joint name="left_knee" axis="0 1 0" range="0 155"/>
          <geom size="0.04" fromto="0 0 -0.03 0 0 -0.29"/>
          <body name="left_foot" pos="0 0 -0.35">
            <joint name="left_ankle_pitch" axis="0 1 0" range="-50 45"/>
            <joint name="left_ankle_roll" axis="1 0 0" range="-30 30"/>
            <geom type="box" size="0.1 0.04 0.015" pos="0.04 0 -0.035"/>
          </body>
        </body>
      </body>
      <body name="right_thigh" pos="0 -0.1 -0.08">
        <joint name="right_hip_pitch" axis="0 1 0" range="-140 60"/>
        <joint name="right_hip_roll" axis="1 0 0" range="-80 30"/>
        <joint name="right_hip_yaw" axis="0 0 1" range="-80 80"/>
        <geom size="0.05" fromto="0 0 -0.05 0 0 -0.3"/>
        <body name="right_shin" pos="0 0 -0.35">
          <joint name="right_knee" axis="0 1 0" range="0 155"/>
          <geom size="0.04" fromto="0 0 -0.03 0 0 -0.29"/>
          <body name="right_foot" pos="0 0 -0.35">
            <joint name="right_ankle_pitch" axis="0 1 0" range="-50 45"/>
            <joint name="right_ankle_roll" axis="1 0 0" range="-30 30"/>
            <geom type="box" size="0.1 0.04 0.015" pos="0.04 0 -0.035"/>
          </body>
        </body>
      </body>
      <body name="torso" pos="0 0 0.1">
        <joint name="waist_yaw" axis="0 0 1" range="-90 90"/>
        <joint name="waist_roll" axis="1 0 0" range="-30 30"/>
        <joint name="waist_pitch" axis="0 1 0" range="-30 60"/>
        <geom size="0.1" fromto="0 0 0.1 0 0 0.22"/>
        <geom type="sphere" size="0.08" pos="0 0 0.44"/>
        <body name="left_upper_arm" pos="0 0.18 0.28">
          <joint name="left_shoulder_pitch" axis="0 1 0" range="-200 90"/>
          <joint name="left_shoulder_roll" axis="1 0 0" range="-45 150"/>
          <joint name="left_shoulder_yaw" axis="0 0 1" range="-130 130"/>
          <geom size="0.035" fromto="0 0 0 0 0 -0.22"/>
          <body name="left_forearm" pos="0 0 -0.25">
            <joint name="left_elbow" axis="0 1 0" range="-150 0"/>
            <geom size="0.03" fromto="0 0 -0.02 0 0 -0.25"/>
          </body>
        </body>
        <body name="right_upper_arm" pos="0 -0.18 0.28">
          <joint name="right_shoulder_pitch" axis="0 1 0" range="-200 90"/>
          <joint name="right_shoulder_roll" axis="1 0 0" range="-150 45"/>
          <joint name="right_shoulder_yaw" axis="0 0 1" range="-130 130"/>
          <geom size="0.035" fromto="0 0 0 0 0 -0.22"/>
          <body name="right_forearm" pos="0 0 -0.25">
            <joint name="right_elbow" axis="0 1 0" range="-150 0"/>
            <geom size="0.03" fromto="0 0 -0.02 0 0 -0.25"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="left_hip_pitch" joint="left_hip_pitch"/>
    <motor name="left_hip_roll" joint="left_hip_roll"/>
    <motor name="left_hip_yaw" joint="left_hip_yaw"/>
    <motor name="left_knee" joint="left_knee"/>
    <motor name="left_ankle_pitch" joint="left_ankle_pitch"/>
    <motor name="left_ankle_roll" joint="left_ankle_roll"/>
    <motor name="right_hip_pitch" joint="right_hip_pitch"/>
    <motor name="right_hip_roll" joint="right_hip_roll"/>
    <motor name="right_hip_yaw" joint="right_hip_yaw"/>
    <motor name="right_knee" joint="right_knee"/>
    <motor name="right_ankle_pitch" joint="right_ankle_pitch"/>
    <motor name="right_ankle_roll" joint="right_ankle_roll"/>
    <motor name="waist_yaw" joint="waist_yaw"/>
    <motor name="waist_roll" joint="waist_roll"/>
    <motor name="waist_pitch" joint="waist_pitch"/>
    <motor name="left_shoulder_pitch" joint="left_shoulder_pitch"/>
    <motor name="left_shoulder_roll" joint="left_shoulder_roll"/>
    <motor name="left_shoulder_yaw" joint="left_shoulder_yaw"/>
    <motor name="left_elbow" joint="left_elbow"/>
    <motor name="right_shoulder_pitch" joint="right_shoulder_pitch"/>
    <motor name="right_shoulder_roll" joint="right_shoulder_roll"/>
    <motor name="right_shoulder_yaw" joint="right_shoulder_yaw"/>
    <motor name="right_elbow" joint="right_elbow"/>
  </actuator>
</mujoco>
