"""The files of an ament package, which colcon needs and pyproject.toml cannot list."""

from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = "nlos_training"

# There is no setup.cfg, so that colcon puts `nlos` on the PATH.
setup(
    version=ElementTree.parse("package.xml").findtext("version"),
    license="Apache-2.0",
    # Here, because colcon fails on requires-python in pyproject.toml.
    python_requires=">=3.12,<3.15",
    packages=find_packages(),
    package_data={"": ["py.typed", "*.html", "*.j2", "*.css", "*.yaml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
)
