"""Changes one key of a site file's `camera` section, and preserves the rest of its text."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, ScalarNode


def with_camera_key(text: str, key: str, items: list[str]) -> str:
    """Return `text` with `camera.key` set to a list. Comments inside the old list move above the new one."""
    root = YAML(typ="safe", pure=True).compose(text)
    name, camera = _find_entry(root, "camera")
    if not isinstance(camera, MappingNode) or not camera.value:
        section = f"camera:\n  {key}: []"
        if name is None:
            return with_camera_key(f"{text}{section}\n", key, items)
        return with_camera_key(
            text[: name.start_mark.index] + section + text[_find_entry_end(text, name, camera) :], key, items
        )

    name, value = _find_entry(camera, key)
    first = (name or camera.value[0][0]).start_mark
    indent = " " * first.column
    # Brackets are valid in both of YAML's styles.
    if any("{" in item for item in items):
        entry = f"{key}: [\n" + "".join(f"{indent}  {item},\n" for item in items) + f"{indent}  ]"
    else:
        entry = f"{key}: [{', '.join(items)}]"
    if name is None:
        return (
            f"{text[: first.index]}{entry}{',' if camera.flow_style else ''}\n{indent}{text[first.index :]}"
        )
    end = _find_entry_end(text, name, value)
    comments = "".join(f"{comment}\n{indent}" for comment in re.findall("#.*", text[first.index : end]))
    return text[: first.index] + comments + entry + text[end:]


def _find_entry(mapping: Any, key: str) -> tuple[Any, Any]:
    return next(((name, value) for name, value in mapping.value if name.value == key), (None, None))


def _find_entry_end(text: str, name: Any, value: Any) -> int:
    """Return the index at which an entry ends. A block's `end_mark` also includes trailing comments."""
    while not isinstance(value, ScalarNode) and not value.flow_style:
        value = value.value[-1][1] if isinstance(value, MappingNode) else value.value[-1]
    return text.index(":", name.end_mark.index) + 1 if value.value == "" else int(value.end_mark.index)
