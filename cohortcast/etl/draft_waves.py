"""Seeing the waves in a wide table's headers, and what their names say of their time."""

import re

from cohortcast.etl.files.sheets import Header, simplify
from cohortcast.etl.headers import field_for, fields_in
from cohortcast.etl.mapping import WAVE
from cohortcast.etl.waves import BASELINE, WAVE_NAME, columns_of, first_spellings
from cohortcast.schema.catalogue import TIMES, VISIT_FIELDS

_WAVE = f"(?P<wave>{WAVE_NAME})"


def templates_in(header: Header) -> dict[str, dict[str, int]]:
    """Each name such as `Score_{wave}`, with its column in each wave; none if the table does not seem wide."""
    templates: dict[str, dict[str, int]] = {}
    written: dict[str, str] = {}
    plain = {simplify(name): p for p, name in enumerate(header.names)}
    for p, name in enumerate(map(str.strip, header.names)):
        if not field_for(name) and (match := _split(name)):
            template = name[: match.start("wave")] + WAVE + name[match.end("wave") :]
            template = written.setdefault(simplify(template), template)
            templates.setdefault(template, {})[simplify(match["wave"])] = p
    for template, waves in templates.items():
        if (bare := simplify(stem(template))) in plain and not any(re.fullmatch(BASELINE, wave) for wave in waves):
            templates[template] = {"": plain[bare]} | waves
    first = first_spellings(templates.values())
    templates = {template: {first[wave]: p for wave, p in waves.items()} for template, waves in templates.items()}
    # A wide table may have one age and one diagnosis for each person.
    seems_long = bool(fields_in(header) & {*TIMES, *VISIT_FIELDS} - {"age", "diagnosis"})
    repeated = [waves for name, waves in templates.items() if _shows_waves(name, waves, seems_long=seems_long)]
    names = {wave for waves in repeated for wave in waves}
    templates = {template: waves for template, waves in templates.items() if waves.keys() <= names}
    return _with_other_names(templates, list(map(simplify, header.names)))


def _with_other_names(templates: dict[str, dict[str, int]], names: list[str]) -> dict[str, dict[str, int]]:
    """A reading also takes a name such as `final` for a wave, if both a time and a value have a column for it."""
    fitting = {template: columns_of(template, names) for template in templates if field_of(template)}
    timed = {wave for template, waves in fitting.items() if field_of(template) in TIMES for wave in waves}
    valued = {wave for template, waves in fitting.items() if field_of(template) not in TIMES for wave in waves}
    for template, waves in fitting.items():
        templates[template] |= {wave: p for wave, p in waves.items() if wave in timed & valued}
    return templates


def _split(name: str) -> re.Match[str] | None:
    """With no separator, a stem that is a field's name decides where the wave's starts."""
    known = [re.escape(name[:cut]) + _WAVE for cut in range(len(name), 0, -1) if field_for(name[:cut])]
    forms = [rf".*?[^\W_][\W_]+{_WAVE}[)\]]?", rf"{_WAVE}[\W_]+.+", *known, r".*[^\W\d_](?P<wave>\d+)"]
    return next(filter(None, (re.fullmatch(form, name, re.IGNORECASE) for form in forms)), None)


def _shows_waves(template: str, waves: dict[str, int], *, seems_long: bool) -> bool:
    """Score1 and Score2 may as well be items, and T1_Volume and T2_Volume two scans. Date1 and Date2 are waves."""
    field = field_of(template)
    signs = [field in VISIT_FIELDS, not all(wave.isdigit() for wave in waves if wave), not seems_long]
    return len(waves) > 1 and (field in TIMES or sum(signs) > 1)


def stem(template: str) -> str:
    return template.replace(WAVE, "").strip(" _.-()[]")


def field_of(template: str) -> str | None:
    """A wave's age is often named after its test, as in AgeCog."""
    is_age = re.match(r"(Age|age|AGE(?![A-Z]))(?![a-z])", stem(template))
    return field_for(stem(template)) or ("age" if is_age else None)
