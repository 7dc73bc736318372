"""The jinja2 environment that every page shares."""

from functools import cache
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from tf_contract.reports.diffs import diff_lines
from tf_contract.reports.facts import case_facts, finding_facts
from tf_contract.reports.record import GATES
from tf_contract.reports.text import clipped, counted, percent, visible


def _link(**filters: object) -> str:
    """To the list of cases, filtered."""
    return "#" + urlencode({name: visible(str(value)) for name, value in filters.items()}, safe="/", quote_via=quote)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tf_contract.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Escaping alone lets control characters through. Markup, a subclass, has been here already.
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    filters = (case_facts, clipped, counted, diff_lines, finding_facts, percent, visible)
    environment.filters.update({each.__name__: each for each in filters}, thousands="{:,}".format)
    environment.globals.update(GATES=GATES, link=_link)
    return environment


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)
