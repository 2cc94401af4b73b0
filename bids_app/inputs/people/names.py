"""Interpret the names of phenotypic columns: their role, and the visit that they belong to.

A role is one of the variables that the analyses recognise without being told, such as age or site.
A visit is a time point as a table writes it, and a session is one as the BIDS folders name it.
"""

import re
from collections import defaultdict
from collections.abc import Collection

from bids_app.io.tables import column_key

ROLE_NAMES = {
    "group": ("group", "diagnosis", "dx", "dx_group"),
    "age": ("age", "age_years", "age_at_scan", "scan_age", "age_in_years"),
    "sex": ("sex", "gender", "biological_sex", "sex_at_birth"),
    "site": (
        *("site", "site_id", "site_code", "site_name", "centre", "center"),
        *("scanner", "scanner_id", "ScannerSerialNumber"),
    ),
    "mean_fd": ("mean_fd", "fd_mean", "func_mean_fd", "mean_framewise_displacement"),
}
_VISIT_WORD = r"(?:session|sess|ses|visit|wave|timepoint|time|tp|t|v|w)"
_SEPARATOR = r"[\W_]"
_NUMBERED_VISIT = re.compile(rf"(?:ses)?{_VISIT_WORD}?0*(\d+)")


def role_of(column: str) -> str | None:
    """The key in `ROLE_NAMES` of a column's role, if it has one."""
    key = role_key(column)
    return next((r for r, names in ROLE_NAMES.items() if key in map(column_key, names)), None)


def role_key(column: str) -> str:
    """Normalise a name, without its session or unit: `age_ses-T1` and `Age (years)` give `age`."""
    return column_key(re.sub(r"(?i)[_ ]ses[-_].*|\(.*\)", "", column))


def match_session(written: str, sessions: Collection[str]) -> str | None:
    """The session that a visit's label refers to: `ses-01`, `1` and `visit 1` are all `01`.

    So is `visit_1_arm_1`, as REDCap names its events.
    """
    label = re.sub(r"(?i)^ses[-_]|(?<=\d)[.,]0+$|_arm_\d+$", "", written)
    if label in sessions:
        return label
    for key in (column_key, _visit_key):
        matches = [session for session in sessions if key(session) == key(label)]
        if len(matches) == 1:
            return matches[0]
    return None


def match_sessions(visits: Collection[str], sessions: Collection[str]) -> dict[str, str]:
    """The session of each visit that has one.

    Visits T0 and T1 beside sessions 01 and 02 are counted differently, and match none.
    """
    matched = {visit: match_session(visit, sessions) for visit in visits}
    shifted = _counts_from_zero(visits) and not _counts_from_zero(sessions)
    # With a visit for every session, number 0 may be a further one, such as a screening.
    prefix = ".*" if set(sessions) <= set(matched.values()) else "(ses)?"
    return {
        visit: session
        for visit, session in matched.items()
        if session
        and (not shifted or re.fullmatch(prefix + column_key(session), column_key(visit)))
    }


def visit_number(label: str) -> int | None:
    """The number in a label such as `02`, `T2` or `visit 2`."""
    key = _visit_key(label)
    return int(key) if key.isdecimal() else None


def _counts_from_zero(visits: Collection[str]) -> bool:
    """Whether one of the visits is number 0, so that visit 1 is the second."""
    return "0" in map(_visit_key, visits)


def _visit_key(label: str) -> str:
    key = column_key(re.sub(r"_arm_\d+$", "", label))
    numbered = _NUMBERED_VISIT.fullmatch(key)
    return numbered[1] if numbered else re.sub(r"^(session|ses|visit|wave|timepoint)", "", key)


def find_visit_columns(
    columns: Collection[str], sessions: Collection[str]
) -> dict[str, dict[str, str]]:
    """Find wide-format repeated measures, as {variable: {session: column}}.

    `age_ses-T1`, `age_visit1`, `Age (wave 1)`, `T1_age` and `age1` are all `age` at session `T1`. A
    bare number may count other things, as in `dx` and `dx_2`. It marks a visit only if several
    columns are numbered and none has the plain name.
    """
    if not sessions:
        return {}
    labels = "|".join(map(re.escape, sorted(sessions, key=len, reverse=True)))
    visit = rf"(?P<visit>(?:{_VISIT_WORD}{_SEPARATOR}*){{0,2}}(?:{labels}|\d+))"
    unit = r"(?P<unit> ?\([a-z]+\))?"
    patterns = [
        re.compile(pattern, re.IGNORECASE)
        for pattern in (
            rf"(?P<variable>.+)_(?P<visit>ses-(?:{labels})){unit}",
            rf"(?P<variable>.+?){_SEPARATOR}+(?:at{_SEPARATOR})?{visit}\)?{unit}",
            rf"(?P<variable>.+?)(?:(?-i:(?<=[a-z])(?=[A-Z]))|(?<=[a-z])(?=\d)){visit}{unit}",
            rf"{visit}{_SEPARATOR}+(?P<variable>.+?){unit}",
        )
    ]
    column_keys = {*map(column_key, columns)}
    by_spelling: dict[str, dict[str, str]] = defaultdict(dict)
    for column in columns:
        parts = next(filter(None, (pattern.fullmatch(column) for pattern in patterns)), None)
        if parts:
            by_spelling[parts["variable"] + (parts["unit"] or "")][parts["visit"]] = column
    candidates = _merge_spellings(by_spelling, columns)
    variables = {}
    for variable, by_visit in candidates.items():
        only_numbers = all(map(str.isdecimal, by_visit))
        if only_numbers and (len(by_visit) < 2 or column_key(variable) in column_keys):
            continue
        if matched := match_sessions(by_visit, sessions):
            variables[variable] = {session: by_visit[visit] for visit, session in matched.items()}
    return variables


def _merge_spellings(
    variables: dict[str, dict[str, str]], columns: Collection[str]
) -> dict[str, dict[str, str]]:
    """`Age_T1` and `age_T2` are one variable, but `Score_T1` and `score_T1` are two."""
    spellings, plain = defaultdict(list), defaultdict(list)
    for name in variables:
        spellings[column_key(name)].append(name)
    for column in columns:
        plain[column_key(column)].append(column)
    merged: dict[str, dict[str, str]] = {}
    for key, names in spellings.items():
        pairs = [pair for name in names for pair in variables[name].items()]
        if len(plain[key]) > 1 or len({_visit_key(visit) for visit, _ in pairs}) < len(pairs):
            merged |= {name: variables[name] for name in names}
        else:
            merged[(plain[key] or names)[0]] = dict(pairs)
    return merged
