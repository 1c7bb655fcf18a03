"""Keeps the cost and duration of every run in SQLite."""

import sqlite3
from contextlib import closing

import agent_otel as ao

ao.setup(service_name="support", prices={"house-model": {"input": 2, "output": 8}})


def execute(statement, *values):
    # A connection for each use, because runs end on any thread.
    with closing(sqlite3.connect("ledger.db")) as database, database:
        return database.execute(statement, values).fetchall()


execute("CREATE TABLE IF NOT EXISTS runs (agent, outcome, dollars, seconds, trace_id)")


# Outermost runs only: their totals include their sub-agents.
@ao.hooks.on_end(ao.Run, where=lambda run: run.parent is None or run.parent.run is None)
def keep_ledger(run):
    row = (run.name, run.outcome, run.cost, run.duration, run.trace_id)
    execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?)", *row)


@ao.agent
def support(question):
    with ao.ModelCall("house-model") as call:
        call.usage = ao.Usage(input_tokens=1000, output_tokens=250)


support("Where is my order?")
support("Can I return it?")
print(execute("SELECT agent, count(*), round(sum(dollars), 4) FROM runs GROUP BY agent"))
