"""The look of the dashboards: one function for each kind of panel."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from agent_otel.telemetry.catalog import START_TIME, Metric
from dashboards.promql import STEP, or_zero, quantile

SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "agent-otel"
HEADINGS = {
    "alertname": "Alert",
    "error_type": "Error",
    "gen_ai_agent_name": "Agent",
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


def percentiles(title: str, histogram: Metric, by: str, unit: str = "s") -> timeseries.Panel:
    """The median and the 95th percentile. With no calls there is no latency, so this shows no 0."""
    about = f"{histogram.help} Estimated from buckets. Each dot is an exemplar that opens a trace."
    panel = _graph(title, unit, about).no_value("Nothing measured")
    for ref, percent in (("A", 50), ("B", 95)):
        target = _query(quantile(percent / 100, histogram, STEP, by), ref).range()
        panel.with_target(target.legend_format(f"{_legend(by)} p{percent}").exemplar(percent == 95))
    return panel


def ranking(title: str, query: str, by: str, heading: str, unit: str, about: str) -> table.Panel:
    """A table of everything above zero, largest first."""
    columns = {
        "excludeByName": {"Time": True},
        "indexByName": {label: n for n, label in enumerate([*by.split(", "), "Value"])},
        "renameByName": {label: HEADINGS[label] for label in by.split(", ")} | {"Value": heading},
    }
    target = _query(f"sort_desc({or_zero(f'({query}) > 0', by)})")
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
        .query(f"label_values({START_TIME.prometheus_name}{among}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
    )


def board(uid: str, title: str, panels: list[Builder[model.Panel]]) -> model.Dashboard:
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
        .with_variable(_choice("service", "job", ""))
        .with_variable(_choice("agent", "gen_ai_agent_name", '{job=~"$service"}'))
    )
    for position, panel in enumerate(panels, 1):
        panel.build().id_val = position
        builder.with_panel(panel)
    return builder.build()
