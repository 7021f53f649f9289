"""The mapping file: a cohort's layout as TOML. `docs/mappings.md` describes every key."""

import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cohortcast.errors import UserError, nearest, require_known
from cohortcast.schema.catalogue import (
    CATALOGUE,
    DAYS_PER_MONTH,
    MARKER,
    MARKER_NAME,
    RESERVED,
    TIMES,
    VISIT_FIELDS,
    Measure,
)
from cohortcast.schema.measures import own_measure

# What a value in each unit is multiplied by, for each unit that is stored.
UNITS: dict[str, dict[str, float]] = {
    "months": {"days": 1 / DAYS_PER_MONTH, "weeks": 7 / DAYS_PER_MONTH, "months": 1, "years": 12},
    "years": {"days": 1 / 365.25, "months": 1 / 12, "years": 1},
    "mm3": {"mm3": 1, "cm3": 1000, "ml": 1000},
}
# In a wide table's column names, what stands for each wave.
WAVE = "{wave}"
_SHARED = Path(__file__).with_name("shared.toml")
_SOURCES = ("column", "sum", "mean", "product", "ratio", "join", "value")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Scalar = str | bool | int | float
Values = Annotated[list[Scalar], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in _keys(cls):
                raise ValueError(_unknown_key(key, _keys(cls)))
        return data


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _unknown_key(key: str, keys: list[str]) -> str:
    return f"unknown key '{key}'.{nearest(key, keys)} Valid keys: {', '.join(dict.fromkeys(keys))}."


class Comparison(_Strict):
    """Holds where a column's number is at least, or below, another column's."""

    at_least: str | None = None
    below: str | None = None


Conditions = dict[str, Comparison | Values]


def _condition_columns(conditions: Conditions) -> Iterator[str]:
    for name, test in conditions.items():
        yield name
        if isinstance(test, Comparison):
            yield from filter(None, [test.at_least, test.below])


class Rule(_Strict):
    """One way to fill a field."""

    column: str | None = Field(None, alias="from", min_length=1)
    sum: list[str] = []
    mean: list[str] = []
    product: list[str] = []
    ratio: list[str] = Field([], max_length=2)
    join: list[str] = []
    value: Scalar | None = None
    pattern: re.Pattern[str] | None = None
    missing: Values | None = None
    codes: dict[str, Scalar] | None = None
    parts: tuple[float, float] | None = None
    unit: str | None = None
    when: Conditions = {}
    unless: Conditions = {}
    kind: Literal["text", "number", "date"] = "text"
    # What is assumed without a dictionary to confirm it; the user is told whenever the rule gives a value.
    unconfirmed: str = ""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len([name for name in _SOURCES if getattr(self, name) not in (None, [])]) != 1:
            raise ValueError(f"give exactly one of: from, {', '.join(_SOURCES[1:])}.")
        if self.pattern and self.pattern.groups != 1:
            raise ValueError("the pattern needs exactly one (group).")
        if len(self.ratio) == 1:
            raise ValueError("a ratio needs two columns.")
        return self

    @property
    def inputs(self) -> list[str]:
        return [self.column] if self.column else self.sum or self.mean or self.product or self.ratio or self.join

    @property
    def needs(self) -> list[str]:
        return [*self.inputs, *_condition_columns(self.when)]

    @property
    def is_by_wave(self) -> bool:
        return any(WAVE in name for name in self.needs)


def _as_rules(value: Any) -> Any:
    return [{"from": rule} if isinstance(rule, str) else rule for rule in _listed(value)]


class Declaration(_Strict):
    """What a measure of the user's own is. These keys stand among those of its rule."""

    description: str | None = None
    unit: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    levels: list[str] | list[float] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.minimum is not None and self.maximum is not None and self.minimum >= self.maximum:
            raise ValueError("the minimum must be below the maximum.")
        if self.levels and (self.minimum, self.maximum) != (None, None):
            raise ValueError("give levels or a range, not both.")
        if len({str(level).lower() for level in self.levels}) < len(self.levels) or "missing" in self.levels:
            raise ValueError("the levels must differ, and none can be 'missing'.")
        return self


class Marker(_Strict):
    """A measure of the user's own, or with `*` in its name a family of them."""

    declaration: Declaration
    rules: list[Rule] = Field(min_length=1)

    @classmethod
    def split(cls, name: str, value: Any) -> dict:
        """Take the declaration out of the rules. With no source, the column has the measure's name."""
        declaration, rules = dict[str, Any](), []
        for rule in _as_rules(value):
            if isinstance(rule, dict):
                for key in (key for key in rule if key not in (*Declaration.model_fields, *_keys(Rule))):
                    raise ValueError(_unknown_key(key, [*Declaration.model_fields, *_keys(Rule)]))
                declaration |= {key: item for key, item in rule.items() if key in Declaration.model_fields}
                rule = {key: item for key, item in rule.items() if key not in Declaration.model_fields}
                rule = rule if rule.keys() & {"from", *_SOURCES} else rule | {"from": name}
            rules.append(rule)
        return {"declaration": declaration, "rules": rules}


def _as_markers(markers: Any) -> Any:
    return (
        {name: Marker.split(name, value) for name, value in markers.items()} if isinstance(markers, dict) else markers
    )


class Skip(_Strict):
    """Rows to leave out, which the summary counts."""

    when: Conditions
    unless: Conditions = {}
    why: str


class Table(_Strict):
    columns: dict[str, Annotated[list[Rule], BeforeValidator(_as_rules)]]
    markers: Annotated[dict[str, Marker], BeforeValidator(_as_markers)] = {}
    files: Names = []
    not_files: Names = []
    needs: Names = []
    lacks: Names = []
    required: bool = True
    many: bool = False
    lenient: bool = False
    people: bool = False
    or_people: bool = False
    keep_overlong: bool = False
    missing: Values = []
    skip: list[Skip] = []
    waves: dict[str, float] = {}

    @model_validator(mode="after")
    def _known_fields(self) -> Self:
        for name in self.columns:
            if name not in CATALOGUE and not name.startswith("_"):
                raise ValueError(f"unknown column '{name}'.{nearest(name, CATALOGUE)} Your own go under 'markers'.")
        for name, marker in self.markers.items():
            if "*" in name and (
                len(marker.rules) > 1 or {name.count("*"), (marker.rules[0].column or "").count("*")} != {1}
            ):
                raise ValueError(f"markers: '{name}' needs one rule, with one * in its name and one in its 'from'.")
            if name in RESERVED or not MARKER_NAME.fullmatch(name.replace("*", "x")):
                raise ValueError(
                    f"markers: '{name}' must be up to 63 lower-case letters, digits and _, starting with a letter, "
                    "and not a built-in column."
                )
        self.columns |= {MARKER + name: marker.rules for name, marker in self.markers.items()}
        for name, rules in self.columns.items():
            for rule in rules:
                units = UNITS.get(self.measure(name).unit, {})
                if rule.unit and rule.unit not in units:
                    choices = f"Valid units: {', '.join(units)}." if units else "It takes no unit."
                    raise ValueError(f"{name}: unknown unit '{rule.unit}'.{nearest(rule.unit, units)} {choices}")
                if len(rule.inputs) > 1 and not rule.join and self.measure(name).kind not in ("number", "integer"):
                    raise ValueError(f"{name} is not a number, so it cannot be computed from several columns.")
        if "participant_id" not in self.columns:
            raise ValueError("columns needs participant_id.")
        if self.waves or self.is_wide:
            self._check_waves()
        elif (self.markers or set(self.columns) & set(VISIT_FIELDS)) and not set(self.columns) & {*TIMES, "visit_code"}:
            raise ValueError("columns needs a time: visit_date, month or age (or a visit_code that has one).")
        return self

    def _check_waves(self) -> None:
        if not self.is_wide:
            raise ValueError(f'waves needs columns that are named with {WAVE}, as in "Score_{WAVE}".')
        for name, rules in self.columns.items():
            is_measured = name in (*TIMES, "visit_code", *VISIT_FIELDS) or name.startswith(MARKER)
            if is_measured and any(rule.inputs and not rule.is_by_wave for rule in rules):
                advice = "An age at the first wave is entry_age." if name == "age" else "Put it in a table of its own."
                raise ValueError(f"{name}: a column with no {WAVE} would give every wave the same value. {advice}")

    @property
    def is_wide(self) -> bool:
        return any(rule.is_by_wave for rules in self.columns.values() for rule in rules)

    def measure(self, name: str) -> Measure:
        """A catalogued field, a marker, or a helper column (`_name`) for a Python adapter."""
        if name.startswith(MARKER):
            return own_measure(name, **dict(self.markers[name.removeprefix(MARKER)].declaration))
        return CATALOGUE.get(name) or Measure(name, "", "helper", kind=self.columns[name][0].kind)

    def usable_rules(self, has: Callable[[str], object]) -> dict[str, list[Rule]]:
        """Each field's rules for which there are columns, for the fields that have any."""
        usable = {name: [rule for rule in rules if all(map(has, rule.needs))] for name, rules in self.columns.items()}
        return {name: rules for name, rules in usable.items() if rules}

    def every_column(self, has: Callable[[str], object] = lambda name: True) -> Iterator[str]:
        """The columns that the usable rules and the skips look at."""
        for rules in self.usable_rules(has).values():
            for rule in rules:
                yield from (*rule.needs, *_condition_columns(rule.unless))
        for skip in self.skip:
            yield from _condition_columns(skip.when | skip.unless)


class Option(_Strict):
    """A judgement call. `$name` in a code or value stands for the choice; `missing` gives no value."""

    help: str
    default: str
    choices: list[str]


class Mapping(_Strict):
    # The built-in adapter whose Python goes with these tables.
    adapter: Literal["adni", "bids", "freesurfer", "nacc", "oasis3", "paq1000", "paquid2561", "threec"] | None = None
    description: str = ""
    notes: Names = []
    advice: str = ""
    drop_empty_visits: bool = False
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    date_pattern: re.Pattern[str] = re.compile(".*")
    options: dict[str, Option] = {}
    tables: dict[str, Table] = Field(min_length=1)

    @model_validator(mode="after")
    def _valid_codes(self) -> Self:
        for title, table in self.tables.items():
            for name, rules in table.columns.items():
                for rule in rules:
                    for code in [*(rule.codes or {}).values(), rule.value]:
                        self._check_code(f"tables.{title}.columns.{name}", table.measure(name), code)
        return self

    def _check_code(self, where: str, measure: Measure, code: Scalar | None) -> None:
        if isinstance(code, str) and code.startswith("$"):
            if code[1:] not in self.options:
                raise ValueError(f"{where}: unknown option '{code[1:]}'.{nearest(code[1:], self.options)}")
            for choice in self.options[code[1:]].choices:
                self._check_code(where, measure, choice)
        elif code not in (None, "missing"):
            valid = list(measure.spellings)
            if valid and code not in valid:
                hint = nearest(str(code), map(str, valid))
                raise ValueError(f"{where}: '{code}' is not one of {valid} or 'missing'.{hint}")
            if measure.kind == "date" or (measure.kind in ("number", "integer") and isinstance(code, str)):
                raise ValueError(f"{where}: '{code}' is not a {measure.kind} or 'missing'.")


def load_mapping(path: Path) -> Mapping:
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        shared = tomllib.loads(_SHARED.read_text(encoding="utf-8")) | dict(data.pop("shared", {}))
        return Mapping.model_validate(_expand(data, shared))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"Cannot read the mapping {path.name} as TOML: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(key) for key in first["loc"] if isinstance(key, str))
        problem = first["msg"].removeprefix("Value error, ")
        raise UserError(f"In the mapping {path.name}, {where + ': ' if where else ''}{problem}") from None


def _expand(value: Any, shared: dict[str, Any], depth: int = 0) -> Any:
    """Replace each `@name` by its shared value, spliced if both are lists, and merge the tables that `use` names."""
    if depth > 40:
        raise UserError("The mapping's shared values refer to each other in a circle.")
    if isinstance(value, str) and value.startswith("@"):
        return _expand(shared[require_known("shared value", value[1:], shared)], shared, depth + 1)
    if isinstance(value, list):
        items = [(item, _expand(item, shared, depth + 1)) for item in value]
        return [part for item, new in items for part in (_listed(new) if isinstance(item, str) else [new])]
    if isinstance(value, dict):
        own = {key: _expand(item, shared, depth + 1) for key, item in value.items()}
        bases = _listed(own.pop("use", []))
        if not all(isinstance(base, dict) for base in bases):
            raise UserError("In the mapping, 'use' takes shared tables, written as \"@name\".")
        return {key: item for base in [*bases, own] for key, item in base.items()}
    return value
