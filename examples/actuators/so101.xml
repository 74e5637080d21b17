<!-- Frames and inertias of the SO-101, from the model by The Robot Studio (Apache-2.0). -->
<mujoco model="so101">
  <worldbody>
    <body name="base" pos="0 0 0" quat="1 0 0 0">
      <inertial mass="0.147" pos="0.0137179 -5.19711e-05 0.0334843"
        fullinertia="0.000114686 0.000136117 0.000130364 -4.598e-07 4.9715e-06 9.75e-08"/>
      <body name="shoulder" pos="0.0388353 0 0.0624" quat="0 0 -1 0">
        <joint name="shoulder_pan"/>
        <inertial mass="0.100006" pos="-0.0307604 -1.66727e-05 -0.0252713"
          fullinertia="8.3759e-05 8.10403e-05 2.39783e-05 7.56e-08 -1.1634e-06 1.547e-07"/>
        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" quat="0.5 -0.5 -0.5 -0.5">
          <joint name="shoulder_lift"/>
          <inertial mass="0.103" pos="-0.0898471 -0.00838224 0.0184089"
            fullinertia="4.08002e-05 0.000147318 0.000142487 -1.97819e-05 -4.03e-08 9e-09"/>
          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="0.707107 0 0 0.707107">
            <joint name="elbow_flex"/>
            <inertial mass="0.104" pos="-0.0980701 0.00324376 0.0182831"
              fullinertia="2.87438e-05 0.000159844 0.00014529 7.4115e-06 1.2641e-06 -4.9e-08"/>
            <body name="wrist" pos="-0.1349 0.0052 0" quat="0.707107 0 0 -0.707107">
              <joint name="wrist_flex"/>
              <inertial mass="0.079" pos="-0.000103312 -0.0386143 0.0281156"
                fullinertia="3.68263e-05 2.5391e-05 2.1e-05 1.79e-08 -5.28e-08 3.6412e-06"/>
              <body name="gripper" pos="0 -0.0611 0.0181" quat="0.0172091 -0.0172091 0.706897 0.706897">
                <joint name="wrist_roll"/>
                <inertial mass="0.087" pos="0.000213627 0.000245138 -0.025187"
                  fullinertia="2.75087e-05 4.33657e-05 3.45059e-05 -3.352e-07 -5.7352e-06 -5.18e-08"/>
                <body name="moving_jaw_so101_v1" pos="0.0202 0.0188 -0.0234" quat="0.707107 0.707107 -1.85e-08 1.85e-08">
                  <joint name="gripper"/>
                  <inertial mass="0.012" pos="-0.00157495 -0.0300244 0.0192755"
                    fullinertia="6.6143e-06 1.8903e-06 5.2874e-06 -3.198e-07 -5.9e-09 -1.099e-07"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
