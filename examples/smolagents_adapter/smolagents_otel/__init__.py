"""Declares the framework. Programs that never use smolagents load this too, so it stays light."""

from agent_otel.kit import Capability, Framework

SMOLAGENTS = Framework(
    name="smolagents",
    title="smolagents",
    adapter="smolagents_otel.adapter",
    targets="ToolCallingAgent or CodeAgent",
    packages=("smolagents",),
    distribution="smolagents",
    floor="1.26.0",
    impossible={Capability.PAUSE: "smolagents has no approval step of its own"},
)
