# A table-top hallway of poster board, as in the flash paper. `make demo` uses it.
# Metres. Origin: the floor at the corner's edge; x toward the far wall, y left, z up.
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
  x: [0.15, 0.55]
  y: [0.2, 0.6]
objects:
  tower: {shape: box, size: [0.14, 0.14, 0.42], reflectance: 0.75}
  cube: {shape: box, size: [0.2, 0.2, 0.2], reflectance: 0.75}
  pyramid: {shape: pyramid, size: [0.16, 0.16, 0.32], reflectance: 0.75}
