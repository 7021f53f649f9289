"""The one error that users are meant to see, and help in wording it."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake or obstacle that the user can mend. The message names the cause and the remedy."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that suggests the valid name closest to `name`, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in valid}
    close = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean '{by_lower[close[0]]}'?" if close else ""


def require_known(kind: str, name: str, valid: Collection[str]) -> str:
    """Return `name` if it is valid, else refuse with the choices."""
    if name in valid:
        return name
    choices = f" Choose from: {some(valid, 20)}." if valid else " There are none yet."
    raise UserError(f"Unknown {kind} '{name}'.{nearest(name, valid)}{choices}")


def require_between(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise UserError(f"{name} must be between {low:,} and {high:,}, not {value}.")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, with a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def require_name(kind: str, name: str) -> None:
    """Names go into comma-separated lists, so they hold no comma."""
    if not isinstance(name, str) or not name or name != name.strip() or "," in name or not name.isprintable():
        raise UserError(f"{name!r} cannot name a {kind}: use text with no comma and no space at either end.")
