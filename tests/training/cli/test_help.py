"""The command's help and version."""

from nlos_perception.version import __version__


def test_help_cuts_off_no_summary(run):
    for group in (), ("mirror",), ("reproduce",):
        assert "..." not in run(*group, "--help").partition("Commands:")[2]


def test_version_is_the_package_version(run):
    assert __version__ in run("--version")
