"""Splits a test's expected and actual output into statements, and pairs those that differ."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

Lines = list[str]
CUT_SHORT = "(the output ends early)"


@dataclass(frozen=True)
class Difference:
    place: str
    statement: str
    expected: Lines
    actual: Lines
    # The DECLARE or PREPARE behind a FETCH or EXECUTE.
    definition: str = ""

    @property
    def hash(self) -> str:
        return hashlib.sha256("\n".join([self.statement, *self.expected]).encode()).hexdigest()[:6]


def regress_differences(script: Lines, expected: Lines, actual: Lines) -> Iterator[Difference]:
    wanted, got = _outputs(script, expected), _outputs(script, actual)
    statements = _statements(script, wanted)
    last = max(got, default=-1)
    for line in sorted(wanted.keys() | got.keys()):
        if line > last:
            yield Difference(f"line {line + 1}", CUT_SHORT, [], actual[-3:])
            return
        if wanted.get(line, []) != got.get(line, []):
            statement = statements.get(line, "")
            definition = ""
            if used := re.match(r"(?i)fetch\b.*?(\w+);|execute (\w+)", statement):
                defines = re.compile(rf"(?i)\b(declare|prepare) {used[1] or used[2]}\b")
                earlier = (text for at, text in reversed(statements.items()) if at < line)
                definition = next(filter(defines.search, earlier), "")
            yield Difference(
                f"line {line + 1}", statement, wanted.get(line, []), got.get(line, []), definition
            )


def _outputs(script: Lines, output: Lines) -> dict[int, Lines]:
    """Map each line of the script that psql echoed to what it printed next."""
    # Lines that psql may not echo: empty ones, COPY's data, and any while ECHO is changed.
    silent, copies, quiet = [], 0, False
    for line in script:
        silent.append(copies > 0 or quiet or not line)
        copies = len(re.findall(r"(?i)from\s+std(?:in|out)", line)) or copies - (line == "\\.")
        quiet = line != "\\set ECHO all" and (quiet or line.startswith("\\set ECHO "))
    outputs: dict[int, Lines] = {-1: []}
    current = -1
    for line in output:
        at = current + 1
        if script[current].startswith("\\echo -n ") and line.endswith(script[at]):
            outputs[current].append(line.removesuffix(script[at]))
            line = script[at]
        while at < len(script) and silent[at] and script[at] != line:
            at += 1
        if line and at < len(script) and script[at] == line:
            current = at
            outputs[current] = []
        elif line or outputs[current]:
            outputs[current].append(line)
    return outputs


def _statements(script: Lines, outputs: dict[int, Lines]) -> dict[int, str]:
    """Map each echoed line to its statement so far, on one line and without comments."""
    statements, text = {}, ""
    for at in sorted(outputs.keys() - {-1}):
        code = re.sub(r"('[^']*')|--.*", r"\1", script[at])
        statements[at] = text = " ".join(f"{text} {code}".split())
        quoted = len(re.findall(r"\$(?:[A-Za-z_]\w*)?\$", text)) % 2
        if outputs[at] or (not quoted and re.search(r"^\\|;$|\\g\w*( \w+)?$", text)):
            text = ""
    return statements


def isolation_differences(expected: Lines, actual: Lines) -> Iterator[Difference]:
    start = "starting permutation: "
    for wanted, got in zip_longest(_sections(expected, start), _sections(actual, start)):
        if wanted is None or got is None:
            yield Difference("end", CUT_SHORT, expected[-3:], actual[-3:])
            return
        if wanted == got:
            continue
        place = wanted[0].removeprefix("starting ") if wanted else "start"
        wanted_steps, got_steps = _sections(wanted, "step "), _sections(got, "step ")
        if [*map(_event, wanted_steps)] != [*map(_event, got_steps)]:
            # Other steps waited, so the steps cannot be paired.
            yield Difference("", place, wanted, got)
            continue
        for old, new in zip(wanted_steps, got_steps, strict=True):
            if old != new:
                length = _statement_length(old)
                statement = " ".join(" ".join(old[:length]).split())
                yield Difference(place, statement, old[length:], new[length:])


def _sections(lines: Lines, start: str) -> list[Lines]:
    sections: list[Lines] = [[]]
    for line in lines:
        if line.startswith(start):
            sections.append([])
        if line:
            sections[-1].append(line)
    return sections


def _event(step: Lines) -> tuple[Lines, bool]:
    return step[:1], any(line.endswith("<waiting ...>") for line in step)


def _statement_length(step: Lines) -> int:
    """Count the lines before a step's first table or message."""
    for at, (line, following) in enumerate(zip_longest(step, step[1:], fillvalue="")):
        if at and (re.fullmatch(r"[-+]+", following) or re.match(r"(\w+: )?[A-Z]+:  ", line)):
            return at
    return len(step)
