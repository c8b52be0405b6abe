"""Writes TOML, and finds its comments. tomlkit is slow, so plain reading is left to tomllib."""

from collections.abc import Iterator, Mapping
from typing import Any

_WIDEST_ARRAY = 80


def as_toml(table: Mapping[str, Any]) -> str:
    """Tables inside an array are inline, and a long array has a line for each of its items."""
    import tomlkit

    def item(value: Any, is_inline: bool = False) -> Any:
        if isinstance(value, Mapping):
            # tomlkit would put no space after the commas of a plain dict inside an array.
            inner_table = tomlkit.inline_table() if is_inline else {}
            inner_table.update({key: item(inner, is_inline) for key, inner in value.items()})
            return inner_table
        if not isinstance(value, list | tuple):
            return value
        array = tomlkit.array()
        array.extend([item(inner, is_inline=True) for inner in value])
        return array.multiline(not is_inline and len(array.as_string()) > _WIDEST_ARRAY)

    return tomlkit.dumps(item(table))


def comments_by_entry(text: str, array: str) -> list[str]:
    """The comments before the array's first table, then the comments of each table."""
    import tomlkit
    from tomlkit import items

    blocks: list[list[str]] = [[]]
    # Comments on lines of their own belong to whatever comes next.
    waiting: list[str] = []

    def inside(value: items.Item) -> Iterator[str]:
        if isinstance(value, items.Array):
            for part in value._iter_items():
                yield from inside(part)
        if not isinstance(value, items.Whitespace | items.Null) and value.trivia.comment:
            yield value.trivia.comment.rstrip()

    def settle(value: items.Item) -> None:
        blocks[-1] += [*waiting, *inside(value)]
        waiting.clear()

    def walk(container: Any) -> None:
        for key, value in container.body:
            if key is None:
                waiting.extend(inside(value))
            elif key.key == array and isinstance(value, items.AoT):
                for table in value.body:
                    blocks.append([])
                    settle(table)
                    walk(table.value)
            else:
                settle(value)

    walk(tomlkit.parse(text))
    blocks[-1] += waiting
    return ["\n".join(block) for block in blocks]
