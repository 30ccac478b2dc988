"""Reports as single HTML files that load nothing."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from wardcast.reports.charts import Series, line_chart


def render_report(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template(template).render(line_chart=line_chart, Series=Series, zip=zip, **values)
