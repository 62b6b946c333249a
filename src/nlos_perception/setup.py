"""The files of an ament package, which colcon needs and pyproject.toml cannot list."""

from pathlib import Path

from setuptools import find_packages, setup

NAME = "nlos_perception"

# launch/ and config/ are symbolic links, because colcon accepts only paths below this directory.
shared_files = [path for name in ("launch", "config") for path in sorted(Path(name).rglob("*.*"))]

setup(
    # Here, because no spelling in pyproject.toml suits both Ubuntu 24.04's setuptools and the latest.
    license="Apache-2.0",
    # Here, because colcon fails on requires-python in pyproject.toml.
    # Jazzy and Kilted run 3.12. onnxruntime and rclpy have no build for 3.15.
    python_requires=">=3.12,<3.15",
    packages=find_packages(),
    package_data={"": ["py.typed", "*.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        # For `ros2 run`. As entry points, pip would put `view` and the other nodes on the PATH.
        (f"lib/{NAME}", sorted(map(str, Path("scripts").iterdir()))),
        *((f"share/{NAME}/{path.parent}", [str(path)]) for path in shared_files if path.suffix != ".pyc"),
    ],
)
