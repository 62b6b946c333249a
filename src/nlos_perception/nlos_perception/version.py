"""The version of all packages. `make lock` copies it into each package.xml."""

__version__ = "0.3.0"
