"""Tells a Slack channel when a run fails. Set SLACK_WEBHOOK_URL first."""

import os

import agent_otel as ao

ao.setup(service_name="billing")  # Gives the message a link to the trace.
ao.hooks.add(ao.policies.webhook(os.environ["SLACK_WEBHOOK_URL"]))


@ao.agent
def invoicer(month):
    raise TimeoutError("the ledger did not answer")


try:
    invoicer("March")
except TimeoutError:
    print("The run failed, and the channel is being told.")
