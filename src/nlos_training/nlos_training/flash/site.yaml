# The hallway of `nlos reproduce flash`. From the paper: the objects' bases, and the grid, which is 30 cm
# square and starts 10 cm from the corner. The other dimensions are ours.
format: 1
corner:
  turn: left
  approach_width: 0.7
  hidden_width: 0.7
  hidden_length: 1.2
  ceiling_height: 0.7
  ends: open
reflectance: {walls: 0.8, floor: 0.7}
flashlight:
  position: [-1.3, -0.35, 0.4]
  aim: [0.7, -0.35, 0.42]
  beam_degrees: 15
lamps: []
camera:
  calibration: camera.yaml
  floor_points:
  - {pixel: [185.8, 291.9], floor: [0.0, 0.0]}
  - {pixel: [229.3, 216.2], floor: [0.7, 0.0]}
  - {pixel: [439.6, 216.2], floor: [0.7, -0.7]}
  - {pixel: [497.4, 291.9], floor: [0.0, -0.7]}
search_area:
  x: [0.2, 0.5]
  y: [0.1, 0.4]
objects:
  tower: {shape: box, size: [0.12, 0.12, 0.4], reflectance: 0.75}
  cube: {shape: box, size: [0.18, 0.18, 0.18], reflectance: 0.75}
  pyramid: {shape: pyramid, size: [0.12, 0.12, 0.3], reflectance: 0.75}
