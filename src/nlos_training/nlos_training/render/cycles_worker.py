"""Runs in Blender's environment, without this project: builds or opens a scene, and renders it.

`python cycles_worker.py DIRECTORY` reads DIRECTORY/job.json. It writes report.json, and images.npy: the empty
scene, then each placement alone. A job with `inspect` or `save_path` renders no images.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix, Vector

GPU_TYPES = ("OPTIX", "CUDA", "HIP", "METAL", "ONEAPI")
MAX_BOUNCES = 128
# Converts between OpenCV's and Blender's camera axes, in either direction.
FLIP_CAMERA_AXES = Matrix.Diagonal((1, -1, -1, 1))

type Json = dict[str, Any]


def link_object(name: str, data: Any) -> Any:
    scene_object = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(scene_object)
    return scene_object


def add_mesh(
    name: str, vertices: list[Any], faces: list[Any], gloss: float = 0, alpha: float = 1
) -> tuple[Any, Any]:
    """Return a new flat-shaded object, and the colour input of its material."""
    material = bpy.data.materials.new(name)
    tree = material.node_tree
    shader = tree.nodes["Principled BSDF"]
    if gloss:
        shader.inputs["Specular IOR Level"].default_value = gloss / 2
        shader.inputs["Roughness"].default_value = alpha**0.5
    else:
        tree.nodes.remove(shader)
        shader = tree.nodes.new("ShaderNodeBsdfDiffuse")
        tree.links.new(shader.outputs[0], tree.nodes["Material Output"].inputs["Surface"])
    mesh = bpy.data.meshes.new(name)
    mesh.from_pydata(vertices, [], faces)
    mesh.materials.append(material)
    return link_object(name, mesh), shader.inputs[0]


def add_wall(wall: Json) -> None:
    faces = [range(len(wall["corners"]))]
    _, colour = add_mesh(wall["name"], wall["corners"], faces, wall["gloss"], wall["roughness"])
    colour.default_value = (*[wall["reflectance"]] * 3, 1)


def add_window(window: Json) -> None:
    _, colour = add_mesh("window", window["corners"], [(0, 1, 2, 3)])
    colour.default_value = (*[window["reflectance"]] * 3, 1)
    tree = colour.id_data
    emission, shader_sum = (tree.nodes.new(f"ShaderNode{name}") for name in ("Emission", "AddShader"))
    emission.inputs["Color"].default_value = (*window["colour"], 1)
    tree.links.new(colour.node.outputs[0], shader_sum.inputs[0])
    tree.links.new(emission.outputs[0], shader_sum.inputs[1])
    tree.links.new(shader_sum.outputs[0], tree.nodes["Material Output"].inputs["Surface"])


def add_hidden_object(entry: Json, mesh: Json) -> Any:
    """Add an object whose reflectance is piecewise constant in the unit mesh's z."""
    scene_object, colour = add_mesh(entry["name"], mesh["vertices"], mesh["faces"])
    scene_object.matrix_world = Matrix(entry["matrix"])
    tree = colour.id_data
    coordinates, axes, ramp = (
        tree.nodes.new(f"ShaderNode{name}") for name in ("TexCoord", "SeparateXYZ", "ValToRGB")
    )
    ramp.color_ramp.interpolation = "CONSTANT"
    stops = ramp.color_ramp.elements
    stops.remove(stops[1])
    for start, reflectance in entry["bands"]:
        (stops.new(start) if start else stops[0]).color = (*[reflectance] * 3, 1)
    tree.links.new(coordinates.outputs["Object"], axes.inputs[0])
    tree.links.new(axes.outputs["Z"], ramp.inputs[0])
    tree.links.new(ramp.outputs["Color"], colour)
    return scene_object


def add_spot(spot: Json) -> None:
    light = bpy.data.lights.new("flashlight", "SPOT")
    light.energy, light.color = 4 * np.pi * spot["intensity"], spot["colour"]
    light.spot_size, light.spot_blend, light.shadow_soft_size = 2 * spot["half_angle"], spot["blend"], 0
    scene_object = link_object("flashlight", light)
    scene_object.location = spot["position"]
    scene_object.rotation_euler = Vector(spot["direction"]).to_track_quat("-Z", "Y").to_euler()


def add_lamp(lamp: Json) -> None:
    light = bpy.data.lights.new("lamp", "AREA")
    light.shape, (light.size, light.size_y) = "RECTANGLE", lamp["size"]
    light.energy, light.color = np.pi * lamp["radiance"] * light.size * light.size_y, lamp["colour"]
    link_object("lamp", light).location = lamp["position"]


def add_camera(intrinsics: Json, pose: Any) -> None:
    """Add a pinhole camera. `intrinsics` and `pose` follow OpenCV's conventions."""
    scene, data = bpy.context.scene, bpy.data.cameras.new("camera")
    width, height = intrinsics["width"], intrinsics["height"]
    scene.render.resolution_x, scene.render.resolution_y = width, height
    data.sensor_fit, data.clip_start = "HORIZONTAL", 0.001
    data.lens = data.sensor_width * intrinsics["fx"] / width
    data.shift_x = ((width - 1) / 2 - intrinsics["cx"]) / width
    data.shift_y = (intrinsics["cy"] - (height - 1) / 2) / width
    scene.camera = link_object("camera", data)
    scene.camera.matrix_world = pose @ FLIP_CAMERA_AXES


def get_camera_pose(camera: Any) -> Any:
    return camera.matrix_world.normalized() @ FLIP_CAMERA_AXES


def configure_renderer(job: Json) -> None:
    """Select unbiased linear radiance, and override whatever a user's file sets differently."""
    scene = bpy.context.scene
    render, cycles = scene.render, scene.cycles
    render.engine, render.use_persistent_data = "CYCLES", True
    # Freestyle and OSL run code from the file, and the compositor can write files.
    render.use_freestyle = cycles.shading_system = render.use_compositing = render.use_sequencer = False
    render.use_border = render.use_multiview = render.use_motion_blur = render.use_stamp = False
    render.resolution_percentage, render.pixel_aspect_x, render.pixel_aspect_y = 100, 1, 1
    render.threads_mode, render.threads = "FIXED", job["threads"]
    render.image_settings.media_type = "IMAGE"
    render.image_settings.file_format, render.image_settings.color_depth = "OPEN_EXR", "32"
    render.image_settings.color_mode, render.image_settings.exr_codec = "RGB", "ZIP"
    scene.view_settings.view_transform = "Raw"
    scene.timeline_markers.clear()  # a marker can switch the camera
    # All images share the seed, so their noise cancels except on the paths that hit the object.
    cycles.samples, cycles.seed, cycles.time_limit = job["samples"], job["seed"], 0
    cycles.use_denoising = cycles.use_preview_denoising = cycles.use_adaptive_sampling = False
    cycles.sample_clamp_direct = cycles.sample_clamp_indirect = cycles.blur_glossy = 0
    cycles.use_light_tree, cycles.light_sampling_threshold, cycles.use_fast_gi = False, 0, False
    cycles.max_bounces = cycles.diffuse_bounces = cycles.glossy_bounces = MAX_BOUNCES
    cycles.pixel_filter_type = "BOX"


def select_device() -> str:
    preferences = bpy.context.preferences.addons["cycles"].preferences
    for device_type, *_ in preferences.get_device_types(bpy.context):
        devices = preferences.get_devices_for_type(device_type) if device_type in GPU_TYPES else []
        if any(device.type == device_type for device in devices):
            preferences.compute_device_type, bpy.context.scene.cycles.device = device_type, "GPU"
            for device in preferences.devices:
                device.use = device.type == device_type
            return str(device_type)
    bpy.context.scene.cycles.device = "CPU"
    return "CPU"


def render_image(directory: Path) -> Any:
    """Return rows (from the top) × columns × RGB."""
    path = str(directory / "frame.exr")
    bpy.context.scene.render.filepath = path
    bpy.ops.render.render(write_still=True)
    image = bpy.data.images.load(path)
    pixels = np.array(image.pixels[:], np.float32).reshape(*tuple(image.size)[::-1], -1)
    bpy.data.images.remove(image)
    return pixels[::-1, :, :3]


def build_scene(job: Json) -> list[Any]:
    """Build the scene that `job` describes, and return its hidden objects."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    add_camera(job["intrinsics"], Matrix(job["camera_pose"]))
    for key, add_entry in (
        ("walls", add_wall),
        ("windows", add_window),
        ("spots", add_spot),
        ("lamps", add_lamp),
    ):
        for entry in job[key]:
            add_entry(entry)
    return [add_hidden_object(entry, job["meshes"][entry["mesh"]]) for entry in job["objects"]]


def open_scene(path: str) -> None:
    """Open a user's file without running its scripts or its drivers' Python expressions."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.preferences.filepaths.use_scripts_auto_execute = False
    bpy.ops.wm.open_mainfile(filepath=path, load_ui=False, use_scripts=False)


def show_only(visible_root: Any, roots: list[Any]) -> None:
    for root in roots:
        for part in (root, *root.children_recursive):
            part.hide_render = root is not visible_root


def iterate_built_objects(roots: list[Any]) -> Iterator[None]:
    """Yield with the scene empty, then with each object visible."""
    for root in (None, *roots):
        show_only(root, roots)
        yield


def iterate_placements(job: Json) -> Iterator[None]:
    """Yield with a user's scene empty, then with one of its objects moved to each placement."""
    roots, centred_matrices = {name: bpy.context.scene.objects[name] for name in job["object_names"]}, {}
    for name, root in roots.items():
        parts = [root, *root.children_recursive]
        solids = [part for part in parts if part.type != "EMPTY"] or parts
        corners = np.array(
            [part.matrix_world @ Vector(corner) for part in solids for corner in part.bound_box]
        )
        x, y, _ = (corners.min(0) + corners.max(0)) / 2
        centred_matrices[name] = Matrix.Translation((-x, -y, 0)) @ root.matrix_world
        # A parent, a constraint or an animation would override the placement.
        root.parent = None
        root.constraints.clear()
        root.animation_data_clear()
    show_only(None, list(roots.values()))
    yield
    for placement in job["placements"]:
        root = roots[placement["name"]]
        transform = Matrix.Translation((*placement["xy"], 0)) @ Matrix.Rotation(placement["yaw"], 4, "Z")
        root.matrix_world = transform @ centred_matrices[placement["name"]]
        show_only(root, list(roots.values()))
        yield


def run_job(job: Json, directory: Path) -> tuple[list[Any], Json]:
    """Return the images and the report."""
    parent_pid = os.getppid()
    if "scene_path" in job:
        open_scene(job["scene_path"])
        objects = bpy.context.scene.objects
        if job.get("inspect"):
            cameras = {o.name: np.array(get_camera_pose(o)).tolist() for o in objects if o.type == "CAMERA"}
            return [], {
                "cameras": cameras,
                "objects": [o.name for o in objects if o.type not in ("CAMERA", "LIGHT")],
            }
        add_camera(
            job["intrinsics"], get_camera_pose(objects[job["camera_name"]]) @ Matrix(job["camera_offset"])
        )
        states = iterate_placements(job)
    else:
        states = iterate_built_objects(build_scene(job))
    configure_renderer(job)
    scene = bpy.context.scene
    if "save_path" in job:
        scene.render.threads_mode = "AUTO"
        bpy.ops.wm.save_as_mainfile(filepath=job["save_path"])
        return [], {}
    device, images, start_time = select_device(), [], time.process_time()
    for _ in states:
        if os.getppid() != parent_pid:
            sys.exit("the parent process has ended")
        images.append(render_image(directory))
    return images, {
        "blender": bpy.app.version_string,
        "device": device,
        "denoising": scene.cycles.use_denoising,
        "view_transform": scene.view_settings.view_transform,
        "cpu_seconds_per_image": (time.process_time() - start_time) / len(images),
    }


def main(directory: Path) -> None:
    images, report = run_job(json.loads((directory / "job.json").read_bytes()), directory)
    np.save(directory / "images.npy", images)
    (directory / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
