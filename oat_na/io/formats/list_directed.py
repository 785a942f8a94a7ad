"""Fortran list-directed input, the syntax of Bellhop's text files."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.text_files import read_text

MAX_COUNT = 100_000  # a larger count indicates a malformed file, and could exhaust memory
# A separator, or a constant with an optional repeat count. "3*" alone is three null values.
_ITEM_PATTERN = re.compile(
    r"""(?P<separator>[,;/])
    | (?=\S) (?:(?P<repeat>\d{1,9})\*)?
      (?P<constant>'(?:[^']|'')*' | "(?:[^"]|"")*" | [^\s,;/]*)""",
    re.VERBOSE,
)
# The exponent's letter is E, D or Q, and is optional before a sign.
_REAL_PATTERN = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:(?:[edq]|(?=[+-]))([+-]?\d+))?", re.I)


class ListDirectedParser:
    """A sequential parser, in which each `read_` method corresponds to one READ statement.

    A statement starts on a new line, and continues over lines until it has all its items or meets
    a slash. The rest of its last line is ignored. Items after a slash, and empty items between
    commas, are null: their variables keep their values.

    Parameters
    ----------
    path : Path
        The file to parse.

    Attributes
    ----------
    line_number : int
        The number of lines consumed, which is the one-based number of the last line read.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path}: cannot be read: this required file does not exist")
        self.path = path
        self.lines = read_text(path).removesuffix("\n").split("\n")
        self.line_number = self._first_line_number = 0

    def build_error(self, problem: str) -> InputError:
        """Build the error for a `problem` with the last statement's input."""
        return InputError(f"{self.path}: line {self._first_line_number}: {problem}")

    def read_tokens(self, count: int) -> list[str | None]:
        """Read `count` constants, without their quotes. A null item is None."""
        items = self._iterate_items()
        return [next(items, None) for _ in range(count)]

    def read_string(self) -> str:
        """Read one string, which is empty if it is null."""
        return self.read_tokens(1)[0] or ""

    def read_numbers(self, name: str, count: int, defaults: Sequence[float] = ()) -> FloatArray:
        """Read `count` numbers called `name`. The last of them may be null, and take `defaults`."""
        tokens, required_count = self.read_tokens(count), count - len(defaults)
        if None in tokens[:required_count]:
            raise self.build_error(
                f"{name} must have {required_count} numbers, but some are absent"
            )
        numbers = [
            defaults[index - required_count] if token is None else self.parse_number(token, name)
            for index, token in enumerate(tokens)
        ]
        return np.array(numbers)

    def read_count(self, name: str, min_count: int = 1) -> int:
        """Read the number of the items called `name`."""
        (count,) = self.read_numbers(f"the number of {name}", 1)
        if not min_count <= count <= MAX_COUNT or count % 1:
            raise self.build_error(
                f"the number of {name} is {count:g}, and must be an integer from {min_count} to "
                f"{MAX_COUNT}"
            )
        return int(count)

    def read_inline_vector(self, name: str) -> FloatArray:
        """Read a count and that many numbers in a single statement."""
        line_number = self.line_number
        count = self.read_count(name)
        self.line_number = line_number
        return self.read_numbers(f"the {name}", 1 + count)[1:]

    def parse_number(self, token: str, name: str) -> float:
        """Convert a real constant that the last statement read as part of `name`."""
        match = _REAL_PATTERN.fullmatch(token)
        if match and math.isfinite(number := float(f"{match[1]}e{match[2] or 0}")):
            return number
        problem = f"{name} has {token[:20]!r} in place of a number"
        if self.line_number > self._first_line_number:
            problem += f" at line {self.line_number}; a line that omits values must end with '/'"
        raise self.build_error(problem)

    def _iterate_items(self) -> Iterator[str | None]:
        self._first_line_number, follows_constant = 0, False
        while self.line_number < len(self.lines):
            self.line_number += 1
            for match in _ITEM_PATTERN.finditer(self.lines[self.line_number - 1]):
                self._first_line_number = self._first_line_number or self.line_number
                separator, repeat, constant = match.groups()
                if separator == "/":
                    return
                if not separator:
                    token = constant.strip("'\"") if constant else None
                    yield from itertools.repeat(token, int(repeat or 1))
                elif not follows_constant:
                    yield None
                follows_constant = not separator
        raise InputError(f"{self.path}: is truncated at line {self.line_number}")
