# A corridor in a building, with ceiling lamps and a flashlight on the robot. Copy it for your own corner.
# Metres. Origin: the floor at the corner's edge; x toward the far wall, y left, z up.
format: 1
corner:
  turn: right
  approach_width: 1.8   # of the leg that the camera stands in
  hidden_width: 2.0
  hidden_length: 5.0    # from the corner's edge
  ceiling_height: 2.6
  ends: walls           # or open
reflectance: {walls: 0.65, floor: 0.35}   # white paint is about 0.8, grey carpet 0.2
flashlight:
  position: [-2.8, 0.7, 1.0]
  aim: [2.0, 0.9, 1.5]  # the centre of its spot
  beam_degrees: 20      # from rim to rim
lamps:                  # x and y of each ceiling lamp
- [1.0, -2.8]
- [-2.2, 0.9]
camera:
  calibration: camera.yaml
  floor_points:         # four or more; `nlos calibrate` writes them
  - {pixel: [471.8, 334.0], floor: [0.0, 0.0]}
  - {pixel: [415.2, 237.4], floor: [2.0, 0.0]}
  - {pixel: [189.7, 236.8], floor: [2.0, 1.8]}
  - {pixel: [101.7, 331.9], floor: [0.0, 1.8]}
search_area:            # where position matters most
  x: [0.45, 1.55]
  y: [-2.3, -0.7]
objects:                # size in x, y and z
  person: {shape: person, size: [0.3, 0.5, 1.75]}
  trolley: {shape: box, size: [0.5, 0.75, 0.95]}
