"""The look of the dashboards: one function for each kind of panel."""

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    table,
    text,
    timeseries,
)
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.text import TextMode

from agent_otel.telemetry.catalog import Metric
from dashboards.promql import STEP, exemplars, or_zero, quantile

SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "agent-otel"
HEADINGS = {
    "alertname": "Alert",
    "deployment_environment_name": "Environment",
    "error_type": "Error",
    "gen_ai_agent_name": "Agent",
    "gen_ai_data_source_id": "Source",
    "gen_ai_request_model": "Model",
    "gen_ai_tool_name": "Tool",
    "job": "Service",
    "rejected_by": "Rejected by",
    "severity": "Severity",
}
OUTCOME_COLOURS = {"ok": "green", "error": "red", "rejected": "orange", "stopped": "yellow"}


def _query(expr: str, ref: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(ref).expr(expr)


def _legend(by: str) -> str:
    if by.startswith("$"):
        return "__auto"
    return " ".join(f"{{{{{label}}}}}" for label in by.split(", "))


def number(title: str, query: str, unit: str, about: str, red: float | None = None) -> stat.Panel:
    """One figure, which turns red from the value `red` upwards."""
    steps = [model.Threshold(color="blue" if red is None else "green")]
    if red is not None:
        steps.append(model.Threshold(value=red, color="red"))
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .with_target(_query(or_zero(query)).instant())
        .unit(unit)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(style.BigValueGraphMode.NONE)
        .span(4)
        .height(4)
    )


def _graph(title: str, unit: str, about: str) -> timeseries.Panel:
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(style.LegendDisplayMode.LIST)
        .placement(style.LegendPlacement.BOTTOM)
    )
    return (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .unit(unit)
        .min(0)
        .interval("1m")
        .max_data_points(200)
        .legend(legend)
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI))
        .span(12)
        .height(8)
    )


def lines(title: str, query: str, by: str, unit: str, about: str) -> timeseries.Panel:
    target = _query(or_zero(query, by)).range().legend_format(_legend(by))
    return _graph(title, unit, about).with_target(target)


def bars(title: str, query: str, by: str, unit: str, about: str) -> timeseries.Panel:
    panel = (
        lines(title, query, by, unit, about)
        .draw_style(style.GraphDrawStyle.BARS)
        .fill_opacity(80)
        .stacking(common.StackingConfig().mode(style.StackingMode.NORMAL))
    )
    if by == "outcome":
        for outcome, colour in OUTCOME_COLOURS.items():
            fixed = {"mode": "fixed", "fixedColor": colour}
            panel.override_by_name(outcome, [model.DynamicConfigValue(id_val="color", value=fixed)])
    return panel


def percentiles(title: str, histogram: Metric, buckets: str, by: str) -> timeseries.Panel:
    """The median and the 95th percentile. With no calls there is no latency, so this shows no 0."""
    about = f"{histogram.help} Estimated from buckets. Each dot is an exemplar that opens a trace."
    panel = _graph(title, "s", about).no_value("Nothing measured")
    if "agent_otel:new:durations" in buckets:
        panel.interval("2m")  # as its rules run
    for ref, percent in (("A", 50), ("B", 95)):
        target = _query(quantile(percent / 100, buckets, STEP, by), ref).range()
        panel.with_target(target.legend_format(f"{_legend(by)} p{percent}"))
    dots = _query(exemplars(histogram.prometheus_name), "C").range().exemplar(True)
    return panel.with_target(dots)


def scores(title: str, query: str, by: str, about: str) -> timeseries.Panel:
    """A graph that may go below 0, and does not show 0 for no scores."""
    panel = _graph(title, "short", about).no_value("No scores")
    panel.with_target(_query(query).range().legend_format(_legend(by)))
    panel.build().field_config.defaults.min_val = None  # type: ignore[union-attr]
    return panel


def ranking(
    title: str, query: str, by: str, heading: str, unit: str, about: str, keep: str = "> 0"
) -> table.Panel:
    """A table of the values that pass `keep`, largest first."""
    labels = [] if by.startswith("$") else by.split(", ")
    columns = {
        "excludeByName": {"Time": True},
        "indexByName": {label: n for n, label in enumerate([*labels, "Value"]) if labels},
        "renameByName": {**{label: HEADINGS[label] for label in labels}, "Value": heading},
    }
    target = _query(f"sort_desc({or_zero(f'({query}) {keep}', by)})")
    return (
        table.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .with_target(target.instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .unit(unit)
        .span(12)
        .height(8)
    )


def _choice(name: str, label: str, among: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(SOURCE)
        .query(f"label_values(agent_otel:agents{among}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
    )


def label_choice(ours: list[str]) -> dashboard.QueryVariable:
    """Offers the labels that the user chose: all those of the recorded series that are not ours."""
    return (
        dashboard.QueryVariable("label")
        .label("Label")
        .datasource(SOURCE)
        .query("label_names(agent_otel:new:by_label)")
        .regex(f"/^(?!(?:{'|'.join(ours)})$).+/")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(False)
    )


def _rules_notice() -> stat.Panel:
    """Without the rules every figure would read 0, which looks like good news."""
    missing = "The rules are missing, so these figures mean nothing: load alerts/rules.yml"
    texts = {
        "0": model.ValueMappingResult(text=missing, color="red"),
        "1": model.ValueMappingResult(text="The rules are loaded", color="text"),
    }
    return (
        number("", "group(agent_otel:addresses)", "none", "")
        .mappings([model.ValueMap(options=texts)])
        .text(common.VizTextDisplayOptions().value_size(16))
        .transparent(True)
        .span(24)
        .height(2)
    )


def pages(uid: str, title: str, sections: dict[str, str]) -> model.Dashboard:
    """Markdown sections, whose panels are numbered from 1 so that a link can open one."""
    builder = dashboard.Dashboard(title).uid(f"{TAG}-{uid}").tags([TAG])
    for position, (heading, body) in enumerate(sections.items(), 1):
        panel = text.Panel().title(heading).mode(TextMode.MARKDOWN).content(body).span(24).height(9)
        panel.build().id_val = position
        builder.with_panel(panel)
    return builder.build()


def board(
    uid: str, title: str, panels: list[Builder[model.Panel]], *variables: dashboard.QueryVariable
) -> model.Dashboard:
    siblings = (
        dashboard.DashboardLink("Agents")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags([TAG])
        .include_vars(True)
        .keep_time(True)
    )
    # The default tucks the links away in a menu, and only leaving it out undoes that.
    siblings.build().placement = None  # type: ignore[assignment]
    builder = (
        dashboard.Dashboard(title)
        .uid(f"{TAG}-{uid}")
        .tags([TAG])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(siblings)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(_choice("environment", "deployment_environment_name", ""))
        .with_variable(_choice("service", "job", ""))
        .with_variable(_choice("agent", "gen_ai_agent_name", '{job=~"$service"}'))
    )
    for variable in variables:
        builder.with_variable(variable)
    for position, panel in enumerate([_rules_notice(), *panels], 1):
        panel.build().id_val = position
        builder.with_panel(panel)
    return builder.build()
