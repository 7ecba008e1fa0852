"""Operations that a recorder split into consecutive files, and finding them in an archive."""

from surgical_jax.media.cases.case import Case, as_case
from surgical_jax.media.cases.finding import find_cases

__all__ = ["Case", "as_case", "find_cases"]
